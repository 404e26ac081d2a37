#include "cli/demo/trainer.h"

#include <unistd.h>

#include "cli/demo/dqn.h"

namespace forebay::cli {
namespace {

constexpr int64_t kBatchSize = 128;
constexpr int64_t kPublishEvery = 50;
constexpr int64_t kEvaluateEvery = 250;
constexpr double kExploringUpdates = 4000;
// Well above the target, so that fresh episodes clear it too.
constexpr double kGoodEnoughReturn = 497;
// Several times what it usually takes. Counted in updates, so that a busy machine does not fail.
constexpr int64_t kMaxUpdates = 80'000;

class ProgressLine {
 public:
  ~ProgressLine() {
    if (terminal_) fmt::print("\n");
  }

  Status Show(const Training& training, int64_t updates, double evaluated, bool last) {
    const Time now = Clock::now();
    if (!last && now - shown_ < std::chrono::milliseconds(terminal_ ? 100 : 1000))
      return OkStatus();
    FOREBAY_ASSIGN(const v1::TableStatus table, training.replay.GetStatus());
    FOREBAY_ASSIGN(const v1::CollectorStatus collector, training.collector.GetStatus());
    const double seconds = ToSeconds(now - start_);
    fmt::print(
        "{}{:4.1f} s {:5.0f} frames/s  table {:6}/{}  {:5} updates  return {:3.0f}, greedy "
        "{:3.0f}{}",
        terminal_ ? "\r" : "", seconds, static_cast<double>(collector.frames()) / seconds,
        table.size(), table.options().capacity(), updates, collector.mean_return(), evaluated,
        terminal_ ? "\x1b[K" : "\n");
    std::fflush(stdout);
    shown_ = now;
    return OkStatus();
  }

 private:
  const bool terminal_ = isatty(STDOUT_FILENO) == 1;
  const Time start_ = Clock::now();
  Time shown_ = start_;
};

StatusOr<double> Judge(const Collector& judge, const Batch& weights, const Wait& wait) {
  FOREBAY_TRY(judge.Publish(weights).status());
  FOREBAY_ASSIGN(const std::vector<Episode> episodes, judge.Evaluate(kEvaluationEpisodes, wait));
  double sum = 0;
  for (const Episode& episode : episodes) sum += episode.episode_return();
  return sum / kEvaluationEpisodes;
}

}  // namespace

StatusOr<Training> SetUpTraining(const Client& client, const std::string& device, uint64_t seed) {
  TableOptions replay;
  replay.set_capacity(100'000);
  replay.set_device(device);
  replay.set_min_size(1000);
  // The workers could step a thousand times faster than the trainer learns. The limit paces them.
  replay.set_samples_per_insert(16);
  replay.set_seed(seed);
  FOREBAY_ASSIGN(Table table, client.CreateTable("replay", replay));

  CollectorOptions train;
  train.set_mode("async");
  train.add_tables(table.name());
  train.set_init_random_frames(replay.min_size());
  FOREBAY_ASSIGN(Collector collector, client.CreateCollector("train", train));

  CollectorOptions evaluate;
  evaluate.set_num_workers(1);
  evaluate.set_frames_per_batch(kEvaluationEpisodes);
  FOREBAY_ASSIGN(Collector judge, client.CreateCollector("judge", evaluate));
  return Training{std::move(table), std::move(collector), std::move(judge)};
}

StatusOr<double> Train(const Training& training, uint64_t seed, const Wait& wait) {
  const std::unique_ptr<Dqn> dqn = Dqn::Create(/*observation_size=*/4, /*actions=*/2, seed);
  FOREBAY_ASSIGN(SampleStream samples, training.replay.Samples(kBatchSize, {.prefetch = 16}));
  ProgressLine progress;
  Batch best_weights;
  double best_return = 0;
  double last_return = 0;
  for (int64_t updates = 0;; ++updates) {
    if (updates % kPublishEvery == 0) {
      FOREBAY_ASSIGN(const Batch weights, dqn->Weights());
      const double epsilon = std::max(0.1, 1 - static_cast<double>(updates) / kExploringUpdates);
      FOREBAY_TRY(training.collector.Publish(weights, {{"epsilon", epsilon}}).status());
      if (updates % kEvaluateEvery == 0) {
        FOREBAY_ASSIGN(last_return, Judge(training.judge, weights, wait));
        if (last_return > best_return)
          std::tie(best_return, best_weights) = std::pair(last_return, weights);
      }
      const bool last = best_return >= kGoodEnoughReturn || updates >= kMaxUpdates;
      FOREBAY_TRY(progress.Show(training, updates, last_return, last));
      if (last) return Judge(training.judge, best_weights, wait);
      if (wait.interrupted && wait.interrupted()) return absl::CancelledError("interrupted");
    }
    FOREBAY_ASSIGN(const std::optional<Batch> sample, samples.Next(wait));
    if (!sample) return absl::FailedPreconditionError("the demo's collector was deleted");
    FOREBAY_TRY(dqn->Learn(*sample));
  }
}

}  // namespace forebay::cli
