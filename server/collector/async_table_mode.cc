#include "server/collector/async_table_mode.h"

#include <algorithm>

#include "core/codec.h"

namespace forebay::server {
namespace {

// Several chunks, so that a worker is not held up by the round trip or by the daemon's turn on
// a shared core.
constexpr double kBytesAheadPerWorker = 8 << 20;

}  // namespace

Status AsyncTableMode::CheckWorker(EnvLayout layout, int64_t row_bytes) const {
  return CheckFitsMessage(layout.envs, row_bytes);
}

Status AsyncTableMode::Advance() {
  FOREBAY_TRY(Store());
  if (!state_.finished()) Grant();
  return OkStatus();
}

// A sampler that waits on one table overrules the limits of the others: its trainer may be the
// one that they are waiting for.
bool AsyncTableMode::TablesAdmit() const {
  const auto admits = [](const auto& table) { return table->AdmitsWrite(); };
  const auto starves = [](const auto& table) {
    return table->samplers().waiting() > 0 && table->AdmittedSamples(1, 1) == 0;
  };
  return std::all_of(state_.tables.begin(), state_.tables.end(), admits) ||
         std::any_of(state_.tables.begin(), state_.tables.end(), starves);
}

Status AsyncTableMode::Store() {
  std::deque<Worker>& workers = state_.roster.workers();
  bool held = false;
  for (size_t seen = 0; seen < workers.size() && !state_.finished(); ++seen) {
    Worker& worker = workers[turn_ % workers.size()];
    while (!worker.queue.empty() && !state_.finished()) {
      held = !TablesAdmit();
      if (held) break;
      int64_t steps = worker.queue.oldest_chunk_steps();
      if (state_.options.has_total_frames()) {
        const int64_t frames_left = state_.options.total_frames() - state_.ledger.frames();
        steps = std::min(steps, CeilDivide(frames_left, worker.queue.layout().envs));
      }
      FOREBAY_TRY(state_.Deliver(worker, steps).status());
    }
    if (held) break;
    turn_ = worker.index + 1;
  }
  for (size_t i = 0; i < held_.size(); ++i) {
    if (!held || state_.tables[i]->AdmitsWrite()) {
      held_[i].reset();
    } else if (!held_[i]) {
      held_[i].emplace(state_.tables[i]->writers());
    }
  }
  return OkStatus();
}

double AsyncTableMode::FramesAheadPerWorker() const {
  // One step, which will show how large a frame is.
  if (!state_.tables[0]->has_schema()) return 0;
  const auto live = static_cast<double>(std::max<int64_t>(state_.roster.CountLive(), 1));
  double frames = kBytesAheadPerWorker / static_cast<double>(state_.tables[0]->sample_row_bytes());
  for (const auto& table : state_.tables) {
    if (const std::optional<RateLimit>& limit = table->rate_limit()) {
      frames = std::min(frames, limit->tolerance / limit->samples_per_insert / live);
    }
  }
  if (state_.options.has_total_frames()) {
    const int64_t frames_left = state_.options.total_frames() - state_.ledger.frames();
    frames = std::min(frames, static_cast<double>(frames_left) / live);
  }
  return frames;
}

void AsyncTableMode::Grant() {
  std::optional<double> frames_ahead;
  for (Worker& worker : state_.roster.workers()) {
    if (!worker.ready()) continue;
    if (!frames_ahead) frames_ahead = FramesAheadPerWorker();
    Dispatcher::Offer(worker, state_.weights);
    const int64_t window =
        std::max<int64_t>(1, static_cast<int64_t>(*frames_ahead) / worker.session.layout.envs);
    // Renewing at the halfway mark saves a message for most chunks.
    if (worker.credit() + worker.queue.steps() <= window / 2)
      state_.dispatcher.GrantFreely(worker, window);
  }
}

}  // namespace forebay::server
