#include "server/checkpoint/mode_codec.h"

#include "server/collector/worker_messages.h"

namespace forebay::server {

void ModeCodec::Save(const Mode& mode, v1::SavedMode& saved, Attachments& attachments) {
  if (const auto* sync = dynamic_cast<const SyncMode*>(&mode)) Save(*sync, saved, attachments);
  if (const auto* batches = dynamic_cast<const AsyncBatchMode*>(&mode)) Save(*batches, saved);
}

Status ModeCodec::Restore(const v1::SavedMode& saved, const Attachments& attachments, Mode& mode) {
  if (auto* sync = dynamic_cast<SyncMode*>(&mode)) return Restore(saved, attachments, *sync);
  if (auto* batches = dynamic_cast<AsyncBatchMode*>(&mode)) return Restore(saved, *batches);
  return OkStatus();
}

void ModeCodec::Save(const SyncMode& mode, v1::SavedMode& saved, Attachments& attachments) {
  if (mode.layout_fixed_) *saved.mutable_layout() = EncodeLayout(*mode.layout_);
  if (mode.batch_) saved.set_batch(attachments.Add(*mode.batch_));
  saved.set_batches(mode.rounds_);
  saved.set_preemptions(mode.preemptions_);
  saved.set_late_frames(mode.late_frames_);
  saved.set_padded_frames(mode.padded_frames_);
}

Status ModeCodec::Restore(const v1::SavedMode& saved, const Attachments& attachments,
                          SyncMode& mode) {
  mode.layout_fixed_ = saved.has_layout();
  if (mode.layout_fixed_) {
    FOREBAY_ASSIGN(mode.layout_, DecodeLayout(saved.layout()));
    FOREBAY_ASSIGN(const int64_t rows, mode.CheckWorker(*mode.layout_));
    FOREBAY_TRY(CheckFitsMessage(rows, /*row_bytes=*/1));
  }
  for (const Worker& worker : mode.state_.registry.workers()) {
    FOREBAY_TRY(
        Sound(mode.layout_fixed_ || (worker.queue.empty() && worker.session.steps_allowed == 0),
              "steps before the first round"));
  }
  if (saved.has_batch()) {
    FOREBAY_ASSIGN(mode.batch_, attachments.Get(saved.batch()));
  }
  mode.rounds_ = saved.batches();
  mode.preemptions_ = saved.preemptions();
  mode.late_frames_ = saved.late_frames();
  mode.padded_frames_ = saved.padded_frames();
  return OkStatus();
}

void ModeCodec::Save(const AsyncBatchMode& mode, v1::SavedMode& saved) {
  for (const Worker* worker : mode.waiting_) saved.add_waiting(worker->index);
  saved.set_batches(mode.batches_);
  saved.set_padded_frames(mode.padded_frames_);
}

Status ModeCodec::Restore(const v1::SavedMode& saved, AsyncBatchMode& mode) {
  std::deque<Worker>& workers = mode.state_.registry.workers();
  std::vector<bool> is_waiting(workers.size());
  for (const int32_t index : saved.waiting()) {
    FOREBAY_TRY(Sound(index >= 0 && index < std::ssize(workers) && !is_waiting[index] &&
                          !workers[index].queue.empty(),
                      "the order of the waiting batches"));
    is_waiting[index] = true;
    mode.waiting_.push_back(&workers[index]);
  }
  for (const Worker& worker : workers) {
    if (worker.queue.empty()) continue;
    const EnvLayout layout = worker.queue.layout();
    const int64_t owed =
        std::max<int64_t>(0, worker.session.steps_allowed - worker.session.steps_received);
    const auto fits = [&](const Chunk& chunk) { return chunk.layout == layout; };
    FOREBAY_TRY(
        Sound(std::all_of(worker.queue.chunks().begin(), worker.queue.chunks().end(), fits) &&
                  (owed == 0 || worker.session.layout == layout) &&
                  worker.queue.steps() + owed <= mode.Share(layout),
              "a worker's batch"));
  }
  mode.batches_ = saved.batches();
  mode.padded_frames_ = saved.padded_frames();
  return OkStatus();
}

}  // namespace forebay::server
