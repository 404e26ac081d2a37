#pragma once

#include "forebay/v1/checkpoint.pb.h"
#include "server/collector/episode_tracker.h"
#include "server/saved.h"

namespace forebay::server {

// Between a collector's episodes, open and finished, and their part of a checkpoint.
class EpisodesCodec {
 public:
  // `saved` has its workers.
  static Status Save(const EpisodeTracker& tracker, v1::SavedCollector& saved,
                     Attachments& attachments);
  static Status Restore(const v1::SavedCollector& saved, const Restoring& restoring,
                        EpisodeTracker& tracker);
};

}  // namespace forebay::server
