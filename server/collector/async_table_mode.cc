#include "server/collector/async_table_mode.h"

#include <algorithm>
#include <functional>

#include "core/codec.h"

namespace forebay::server {
namespace {

// Several chunks, so that a worker is not held up by the round trip or by the daemon's turn on
// a shared core.
constexpr double kBytesAheadPerWorker = 8 << 20;
// Many workers that outrun the daemon would otherwise queue up gigabytes, and seconds of old
// policy.
constexpr double kBytesAheadInAll = 64 << 20;

}  // namespace

Status AsyncTableMode::CheckWorker(EnvLayout layout, int64_t row_bytes) const {
  for (const auto& table : state_.tables) {
    if (table->has_remover() || layout.envs <= table->options().capacity()) continue;
    return table->Named(Invalid("a step of {} envs cannot go into a capacity of {} with no remover",
                                layout.envs, table->options().capacity()));
  }
  return CheckFitsMessage(layout.envs, row_bytes);
}

Status AsyncTableMode::Advance() {
  FOREBAY_TRY(Store());
  if (!state_.finished()) Grant();
  return OkStatus();
}

// A sampler that waits on one table overrules the rate limits of the others: its trainer may be the
// one that they are waiting for.
bool AsyncTableMode::TablesAdmit() const {
  const auto& tables = state_.tables;
  if (state_.HeldByCheckpoint()) return false;
  return std::all_of(tables.begin(), tables.end(), std::mem_fn(&Table::AdmitsWrite)) ||
         (std::all_of(tables.begin(), tables.end(), std::mem_fn(&Table::HasRoom)) &&
          std::any_of(tables.begin(), tables.end(), std::mem_fn(&Table::StarvesASampler)));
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
      for (const auto& table : state_.tables) {
        if (table->has_remover()) continue;
        steps = std::min(steps, table->options().capacity() / worker.queue.layout().envs);
      }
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
  const Contents* const contents = state_.tables[0]->contents();
  if (contents == nullptr) return 0;
  const auto live = static_cast<double>(std::max<int64_t>(state_.roster.CountLive(), 1));
  double frames = std::min(kBytesAheadPerWorker, kBytesAheadInAll / live) /
                  static_cast<double>(contents->schema().row_bytes());
  for (const auto& table : state_.tables) {
    if (const std::optional<RateLimit>& limit = table->rate_limit()) {
      frames = std::min(frames, limit->tolerance / limit->samples_per_insert / live);
    }
    if (!table->has_remover()) {
      frames = std::min(frames, static_cast<double>(table->options().capacity()) / live);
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
