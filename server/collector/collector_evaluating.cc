// The part of Collector that runs evaluations, one at a time.

#include <algorithm>

#include "server/collector/collector.h"

namespace forebay::server {

Status Collector::CheckEvaluator(bool for_evaluation) const {
  if (!for_evaluation || !state_.kinds.sync) return OkStatus();
  return Named(
      Invalid("it is sync, so its own workers evaluate between rounds; leave for_evaluation out"));
}

StatusOr<std::optional<std::vector<v1::Episode>>> Collector::Evaluate(const void* caller,
                                                                      int64_t episodes,
                                                                      std::optional<bool> explore) {
  constexpr int64_t kMaxEpisodes = 1'000'000;
  FOREBAY_TRY(broken_);
  if (episodes < 1 || episodes > kMaxEpisodes) {
    return Named(Invalid("episodes is {}; it must be from 1 to {}", episodes, kMaxEpisodes));
  }
  FOREBAY_TRY(state_.registry.TakeRaised());
  std::optional<Evaluation>& evaluation = state_.evaluation;
  const WorkerRegistry& registry = state_.registry;
  const auto remains = [](const Worker& worker) { return worker.connected() || worker.awaited(); };
  const bool has_nobody = finished() && !state_.kinds.sync && registry.evaluator_failure().ok() &&
                          std::ranges::none_of(registry.workers(), remains);
  if (!evaluation && has_nobody) {
    return Named(absl::FailedPreconditionError(
        "it has its total_frames, and its workers have gone; spawn one with for_evaluation"));
  }
  if (!evaluation && mode_->MayEvaluate()) {
    evaluation.emplace(Evaluation::Request{caller, episodes, explore.value_or(state_.kinds.sync)},
                       state_.weights, state_.registry, last_evaluation_id_);
  }
  Settle();
  FOREBAY_TRY(broken_);
  const bool is_own = evaluation && evaluation->caller() == caller;
  if (!is_own || !evaluation->done()) {
    if (is_own || state_.kinds.sync) FOREBAY_TRY(is_own ? evaluation->FatalError() : FatalError());
    return std::optional<std::vector<v1::Episode>>();
  }
  std::vector<v1::Episode> finished = evaluation->Episodes();
  evaluation.reset();
  advance_.RunSoon();
  return std::optional(std::move(finished));
}

void Collector::CancelEvaluation(const void* caller) {
  if (state_.evaluation && state_.evaluation->caller() == caller) state_.evaluation.reset();
  Advance();
}

}  // namespace forebay::server
