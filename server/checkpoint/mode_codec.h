#pragma once

#include "forebay/v1/checkpoint.pb.h"
#include "server/collector/async_batch_mode.h"
#include "server/collector/sync_mode.h"
#include "server/saved.h"

namespace forebay::server {

// Between a collector's mode and its part of a checkpoint. A round or an evaluation that is under
// way is not saved, since its frames are still the workers'. An AsyncTableMode has nothing to save.
class ModeCodec {
 public:
  static void Save(const Mode& mode, v1::SavedMode& saved, Attachments& attachments);
  // For a new mode, once the workers are restored.
  static Status Restore(const v1::SavedMode& saved, const Attachments& attachments, Mode& mode);

 private:
  static void Save(const SyncMode& mode, v1::SavedMode& saved, Attachments& attachments);
  static Status Restore(const v1::SavedMode& saved, const Attachments& attachments, SyncMode& mode);
  static void Save(const AsyncBatchMode& mode, v1::SavedMode& saved);
  static Status Restore(const v1::SavedMode& saved, AsyncBatchMode& mode);
};

}  // namespace forebay::server
