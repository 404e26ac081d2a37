#include "server/collector/sync_mode.h"

#include <algorithm>

#include "core/util/log.h"
#include "server/collector/assembly.h"

namespace forebay::server {
namespace {

std::string LayoutText(EnvLayout layout) {
  return layout.has_env_axis ? fmt::format("num_envs {}", layout.envs) : "no num_envs";
}

std::optional<EnvLayout> LayoutOfReadyWorkers(const WorkerRegistry& registry) {
  for (const Worker& worker : registry.workers()) {
    if (worker.ready()) return worker.session.layout;
  }
  return std::nullopt;
}

Arrangement ArrangementOf(CatResults cat_results) {
  if (cat_results == CatResults::kStack) return Arrangement::kStack;
  return cat_results == CatResults::kFirstAxis ? Arrangement::kJoinEnvs : Arrangement::kJoinTime;
}

}  // namespace

int64_t SyncMode::Share(int64_t envs) const {
  return CeilDivide(state_.options.frames_per_batch(), state_.options.num_workers() * envs);
}

StatusOr<int64_t> SyncMode::CheckWorker(EnvLayout layout) const {
  if (layout_ && layout != *layout_) {
    return Invalid(
        "the worker has {} but the first had {}; a sync collector's workers must all agree, from "
        "one run to the next too",
        LayoutText(layout), LayoutText(*layout_));
  }
  const v1::CollectorOptions& options = state_.options;
  // An elastic batch is at its largest when all rows are padded to the fastest worker's.
  const double stretch = std::clamp<double>(options.max_share(), 1, options.num_workers());
  const int64_t rows = options.num_workers() * layout.envs * Share(layout.envs);
  return static_cast<int64_t>(static_cast<double>(rows) * stretch);
}

Status SyncMode::Advance() {
  if (!layout_fixed_) layout_ = LayoutOfReadyWorkers(state_.registry);
  if (round_ && round_->Advance(state_.scheduler.now())) return FinishRound();
  return OkStatus();
}

bool SyncMode::MayBegin() {
  if (!begun_ && layout_ && state_.registry.Complete()) {
    begun_ = layout_fixed_ = true;
    const int64_t frames = state_.options.num_workers() * layout_->envs * Share(layout_->envs);
    if (frames != state_.options.frames_per_batch()) {
      LogInfo(fmt::format("{}: frames_per_batch {} is rounded up to {}, to give each env {} steps",
                          state_.label, state_.options.frames_per_batch(), frames,
                          Share(layout_->envs)));
    }
  }
  return begun_ && !round_ && !state_.evaluation;
}

StatusOr<std::optional<Batch>> SyncMode::TakeBatch() {
  if (!batch_ && !state_.finished() && !state_.HeldByCheckpoint() && MayBegin()) {
    state_.registry.WarnOfAbsences();
    round_.emplace(state_.options, state_.kinds.elastic, layout_->envs, Share(layout_->envs),
                   state_.weights, state_.registry, state_.credits);
    FOREBAY_TRY(Advance());
  }
  return std::exchange(batch_, std::nullopt);
}

Status SyncMode::FinishRound() {
  const std::vector<int64_t> steps = round_->steps();
  ++rounds_;
  preemptions_ += round_->preempted() ? 1 : 0;
  late_frames_ += round_->carried_frames();
  round_.reset();

  const int64_t frames_before = state_.episode_tracker.frames();
  std::vector<std::optional<Batch>> parts(steps.size());
  for (Worker& worker : state_.registry.workers()) {
    if (steps[worker.index] == 0) continue;
    FOREBAY_ASSIGN(parts[worker.index], state_.Deliver(worker, steps[worker.index]));
  }
  const int64_t length =
      state_.kinds.elastic ? *std::max_element(steps.begin(), steps.end()) : Share(layout_->envs);
  FOREBAY_ASSIGN(batch_,
                 Assemble(parts, *layout_, ArrangementOf(state_.kinds.cat_results), length));
  padded_frames_ += batch_->rows() - (state_.episode_tracker.frames() - frames_before);
  return OkStatus();
}

std::string SyncMode::WaitReason() const {
  const std::string live = fmt::format("{} of {} workers are live", state_.registry.CountLive(),
                                       state_.options.num_workers());
  if (!begun_) return fmt::format("it waits for all of its workers to join; {}", live);
  if (!round_ && state_.HeldByCheckpoint()) {
    return "it waits for a checkpoint to save its tables' frames (checkpoint_buffer)";
  }
  std::string owing;
  for (const Worker& worker : state_.registry.workers()) {
    if (worker.credit() == 0 && worker.session.orders.evaluation_id == 0) continue;
    owing += fmt::format("{} {}", owing.empty() ? ", and it waits for worker" : ",", worker.index);
  }
  return fmt::format("{} is under way; {}{}", state_.evaluation ? "an evaluation" : "a round", live,
                     owing);
}

void SyncMode::Describe(v1::CollectorStatus& status) const {
  status.set_batches(rounds_);
  status.set_rounds(rounds_);
  status.set_preemptions(preemptions_);
  status.set_late_frames(late_frames_);
  status.set_padded_frames(padded_frames_);
}

}  // namespace forebay::server
