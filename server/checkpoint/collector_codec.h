#pragma once

#include "forebay/v1/checkpoint.pb.h"
#include "server/collector/collector.h"
#include "server/saved.h"

namespace forebay::server {

// Between a collector and its part of a checkpoint. The caller is in the collector's domain.
class CollectorCodec {
 public:
  static Status Save(const Collector& collector, v1::SavedCollector& saved,
                     Attachments& attachments);
  // For a new collector whose tables are restored.
  static Status Restore(const v1::SavedCollector& saved, const Restoring& restoring,
                        Collector& collector);

 private:
  static Status CheckRestoredSteps(Collector& collector);
};

}  // namespace forebay::server
