#include "server/collector/async_batch_mode.h"

#include <algorithm>

#include "server/collector/assembly.h"

namespace forebay::server {

int64_t AsyncBatchMode::Share(EnvLayout layout) const {
  return CeilDivide(state_.options.frames_per_batch(), layout.envs);
}

StatusOr<int64_t> AsyncBatchMode::CheckWorker(EnvLayout layout) const {
  return layout.envs * Share(layout);
}

Status AsyncBatchMode::Advance() {
  if (state_.finished()) return OkStatus();
  std::vector<bool> is_waiting(state_.registry.workers().size());
  for (const Worker* worker : waiting_) is_waiting[worker->index] = true;
  for (Worker& worker : state_.registry.workers()) {
    if (worker.collects()) CreditScheduler::Offer(worker, state_.weights);
    if (is_waiting[worker.index]) continue;
    const StepQueue& queue = worker.queue;
    const bool gone = worker.evaluates() || (!worker.ready() && !worker.resuming());
    if (!queue.empty() && (gone || queue.steps() == Share(queue.layout()))) {
      waiting_.push_back(&worker);
    } else if (worker.collects()) {
      state_.credits.GrantFreely(worker, Share(worker.session.layout));
    }
  }
  return OkStatus();
}

StatusOr<std::optional<Batch>> AsyncBatchMode::TakeBatch() {
  if (waiting_.empty() || state_.finished()) return std::optional<Batch>();
  Worker& worker = *waiting_.front();
  waiting_.pop_front();
  const EnvLayout layout = worker.queue.layout();
  FOREBAY_ASSIGN(const Batch frames, state_.Deliver(worker, worker.queue.steps()));
  FOREBAY_ASSIGN(Batch batch, Assemble({frames}, layout, Arrangement::kOneWorker, Share(layout)));
  ++batches_;
  padded_frames_ += batch.rows() - frames.rows();
  return std::optional(std::move(batch));
}

std::string AsyncBatchMode::WaitReason() const {
  return fmt::format("none of its {} live workers has a full batch", state_.registry.CountLive());
}

void AsyncBatchMode::Describe(v1::CollectorStatus& status) const {
  status.set_batches(batches_);
  status.set_padded_frames(padded_frames_);
}

}  // namespace forebay::server
