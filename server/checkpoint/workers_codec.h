#pragma once

#include "forebay/v1/checkpoint.pb.h"
#include "server/collector/worker_registry.h"
#include "server/saved.h"

namespace forebay::server {

// Between a collector's workers, with the steps that they have sent, and their part of a
// checkpoint.
class WorkersCodec {
 public:
  static Status Save(const WorkerRegistry& registry, v1::SavedCollector& saved,
                     Attachments& attachments);
  // For a new registry.
  static Status Restore(const v1::SavedCollector& saved, const Restoring& restoring,
                        WorkerRegistry& registry);
};

}  // namespace forebay::server
