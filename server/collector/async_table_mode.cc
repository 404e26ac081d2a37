#include "server/collector/async_table_mode.h"

#include <algorithm>
#include <functional>

#include "core/wire/codec.h"

namespace forebay::server {
namespace {

// Several chunks, so that a worker is not held up by the round trip or by the daemon's turn on
// a shared core.
constexpr int64_t kBytesAheadPerWorker = 8 << 20;
// One step of thousands of envs can be as large.
constexpr int64_t kLeastStepsAhead = 4;

// Many workers that outrun the daemon would otherwise queue up gigabytes, and seconds of old
// policy. With less, a few hundred send messages so small that each frame costs more. A frame on
// its way is in memory several times over, and other collectors have as much.
double BytesAheadInAll(int64_t room) {
  return static_cast<double>(
      std::min(room / 8, std::clamp<int64_t>(room / 32, 64 << 20, 256 << 20)));
}

bool AdmitsWrite(const std::shared_ptr<Table>& table) { return table->admission().AdmitsWrite(); }

// How many frames a worker or a collector makes up for after a late start or a pause. The others
// wait meanwhile, so it must be a small part of any table.
int64_t MaxLagIn(const std::vector<std::shared_ptr<Table>>& tables) {
  int64_t frames = 4096;
  for (const auto& table : tables) frames = std::min(frames, table->options().capacity() / 10);
  return frames;
}

}  // namespace

AsyncTableMode::AsyncTableMode(CollectorState& state)
    : state_(state), max_lag_(MaxLagIn(state.tables)), held_(state.tables.size()) {
  for (const auto& table : state.tables)
    places_
        .emplace_back(
            table->admission().writer_line(), [this] { return TablesAdmit(); }, max_lag_)
        .StartBehind();
}

StatusOr<int64_t> AsyncTableMode::CheckWorker(EnvLayout layout) const {
  for (const auto& table : state_.tables) {
    if (table->kinds().has_remover() || layout.envs <= table->options().capacity()) continue;
    return table->Named(Invalid("a step of {} envs cannot go into a capacity of {} with no remover",
                                layout.envs, table->options().capacity()));
  }
  return layout.envs;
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
  return std::all_of(tables.begin(), tables.end(), AdmitsWrite) ||
         (std::all_of(tables.begin(), tables.end(),
                      [](const auto& table) { return table->admission().HasRoom(); }) &&
          std::any_of(tables.begin(), tables.end(),
                      [](const auto& table) { return table->admission().StarvesASampler(); }));
}

void AsyncTableMode::Stop() {
  places_[line_].Leave();
  for (auto& waiter : held_) waiter.reset();
}

bool AsyncTableMode::AskForTurn() {
  const auto& tables = state_.tables;
  const bool admitted = TablesAdmit();
  if (!admitted && tables[line_]->admission().AdmitsWrite()) {
    places_[line_].Leave();
    line_ = std::find_if_not(tables.begin(), tables.end(), AdmitsWrite) - tables.begin();
  }
  return places_[line_].Ask(admitted);
}

AsyncTableMode::Turns AsyncTableMode::WaitingWorkers() {
  stored_.resize(state_.registry.workers().size());
  Turns turns;
  for (const Worker& worker : state_.registry.workers()) {
    if (!worker.queue.empty())
      turns.emplace(std::max(stored_[worker.index], front_ - max_lag_), worker.index);
  }
  return turns;
}

int64_t AsyncTableMode::StepsToStore(const Worker& worker) const {
  const int64_t envs = worker.queue.layout().envs;
  int64_t steps = worker.queue.oldest_chunk_steps();
  for (const auto& table : state_.tables) {
    if (!table->kinds().has_remover()) steps = std::min(steps, table->options().capacity() / envs);
  }
  if (state_.options.has_total_frames()) {
    steps = std::min(
        steps, CeilDivide(state_.options.total_frames() - state_.episode_tracker.frames(), envs));
  }
  return steps;
}

Status AsyncTableMode::Store() {
  bool held = false;
  for (Turns turns = WaitingWorkers(); !turns.empty() && !state_.finished();) {
    held = !AskForTurn();
    if (held) break;
    Worker& worker = state_.registry.workers()[turns.top().second];
    turns.pop();
    FOREBAY_ASSIGN(const Batch frames, state_.Deliver(worker, StepsToStore(worker)));
    int64_t& stored = stored_[worker.index];
    stored = std::max(stored, front_ - max_lag_);
    front_ = std::max(front_, stored);
    stored += frames.rows();
    if (!worker.queue.empty()) turns.emplace(stored, worker.index);
    places_[line_].CountServed(frames.rows());
  }
  if (!held) places_[line_].Leave();
  for (size_t i = 0; i < held_.size(); ++i) {
    if (!held || state_.tables[i]->admission().AdmitsWrite()) {
      held_[i].reset();
    } else if (!held_[i]) {
      held_[i].emplace(state_.tables[i]->admission().writers());
    }
  }
  return OkStatus();
}

double AsyncTableMode::FramesAheadPerWorker() const {
  // One step, which will show how large a frame is.
  const Contents* const contents = state_.tables[0]->contents();
  if (contents == nullptr) return 0;
  const auto live = static_cast<double>(std::max<int64_t>(state_.registry.CountLive(), 1));
  double frames = BytesAheadInAll(state_.budget.room()) / live /
                  static_cast<double>(contents->schema().row_bytes());
  for (const auto& table : state_.tables) {
    if (const std::optional<RateLimit>& limit = table->rate_limit()) {
      frames = std::min(frames, limit->tolerance / limit->samples_per_insert / live);
    }
    if (!table->kinds().has_remover()) {
      frames = std::min(frames, static_cast<double>(table->options().capacity()) / live);
    }
  }
  if (state_.options.has_total_frames()) {
    const int64_t frames_left = state_.options.total_frames() - state_.episode_tracker.frames();
    frames = std::min(frames, static_cast<double>(frames_left) / live);
  }
  return frames;
}

int64_t AsyncTableMode::StepsAhead(const Worker& worker, double most_frames) const {
  const int64_t envs = worker.session.layout.envs;
  const int64_t most = static_cast<int64_t>(most_frames) / envs;
  if (most <= 1) return 1;
  const int64_t step_bytes = envs * state_.tables[0]->contents()->schema().row_bytes();
  return std::min(most, std::max(kBytesAheadPerWorker / step_bytes, kLeastStepsAhead));
}

void AsyncTableMode::Grant() {
  std::optional<double> frames_ahead;
  for (Worker& worker : state_.registry.workers()) {
    if (!worker.collects()) continue;
    if (!frames_ahead) frames_ahead = FramesAheadPerWorker();
    CreditScheduler::Offer(worker, state_.weights);
    const int64_t window = StepsAhead(worker, *frames_ahead);
    // Renewing at the halfway mark saves a message for most chunks.
    if (worker.credit() + worker.queue.steps() <= window / 2)
      state_.credits.GrantFreely(worker, window);
  }
}

}  // namespace forebay::server
