// What a warm trainer's step costs it and the daemon, in calls of the simulated runtime.

#include "tests/support/same_host.h"
#include "tests/support/trainer_stream.h"

namespace forebay {
namespace {

// What some steps cost each process.
struct StepCosts {
  cuda_sim::Counts trainer;
  cuda_sim::Counts daemon;
  int64_t refusals;
};

class SteadyState : public ::testing::Test {
 protected:
  static constexpr int kSteps = 64;

  // Of kSteps steps. Pools grow until the threads have once been as far apart as they get, so it
  // takes the first run in which none did. A cost of every step would be in all of them.
  StepCosts CostsOf(const std::function<void()>& step, const Table& table) const {
    for (int attempt = 0; attempt < 20; ++attempt) {
      const StepCosts before = Totals();
      for (int i = 0; i < kSteps; ++i) step();
      const int64_t refusals = cuda_sim::RefusalsOnThisThread() - before.refusals;
      Must(table.Flush(kPatient));
      const StepCosts after = Totals();
      const StepCosts costs = {after.trainer - before.trainer, after.daemon - before.daemon,
                               refusals};
      if (attempt > 0 && Allocates(costs.trainer) + Allocates(costs.daemon) == 0) return costs;
    }
    throw std::runtime_error("every run of steps allocated");
  }

  static void ExpectNoWait(const StepCosts& costs) {
    EXPECT_EQ(costs.trainer.waits, 0);
    EXPECT_EQ(costs.daemon.waits, 0);
    EXPECT_EQ(costs.trainer.pageable_copies + costs.daemon.pageable_copies, 0);
    // The trainer's own thread asks after its earlier copies, and never twice in one call.
    EXPECT_LE(costs.refusals, 2 * kSteps);
  }

  // Steps of 32 envs, with an observation of 1 KiB and `extra` further columns.
  static Batch StepWith(int extra) {
    const std::vector<float> values(32 * 256), numbers(32);
    std::vector<Array> arrays = {Array::Of(column::kObservation, values, {256}),
                                 Array::Of(column::kNextObservation, values, {256}),
                                 Array::Of(column::kReward, numbers),
                                 Array::Of(column::kDone, numbers)};
    for (int i = 0; i < extra; ++i) arrays.push_back(Array::Of(fmt::format("x{}", i), numbers));
    return Must(Batch::FromArrays({32}, arrays));
  }

  const TempFolder folder;
  const std::unique_ptr<Cluster> cluster = ClusterWith("CUDA_SIM_COUNTS", folder.Path("counts"));
  const TrainerStream trainer;

 private:
  static int64_t Allocates(const cuda_sim::Counts& counts) {
    return counts.device_allocations + counts.pinned_allocations;
  }
  StepCosts Totals() const {
    return {cuda_sim::GetCounts(), cuda_sim::ReadCounts(folder.Path("counts")),
            cuda_sim::RefusalsOnThisThread()};
  }
};

TEST_F(SteadyState, ASampleIsAtMostOneLaunchAndNoWaitWhateverItsColumns) {
  for (const int extra : {0, 40}) {
    const Table table = cluster->AddTable(
        R"(capacity: 200 device: 'cuda' sampler: 'prioritized'
           transforms {dtype_cast {column: 'observation' dtype: 'float64'}})",
        std::to_string(extra));
    for (int i = 0; i < 6; ++i) Must(table.AddStep(StepWith(extra)));
    const auto draw = Proto<DrawOptions>("n_step: 3 gamma: 0.9");
    const Batch out = Must(table.EmptyBatch(8, {draw, "cuda"}));
    const Batch errors = PrioritiesOnGpu(std::vector<float>(8, 1));
    SampleStream samples = Must(table.Samples(8, {.draw = draw, .out = out}));
    const StepCosts costs = CostsOf(
        [&] {
          Must(samples.Next(kPatient, trainer.handle()));
          Must(table.SendPriorities(out, errors, trainer.handle()));
        },
        table);
    ExpectNoWait(costs);
    // At each end of the run, the prefetched batches may or may not have been drawn yet.
    EXPECT_THAT(costs.daemon.launches, AllOf(::testing::Gt(0), ::testing::Le(kSteps + 2)));
    EXPECT_EQ(costs.trainer.launches, 0);
    EXPECT_EQ(costs.trainer.host_bytes, kSteps * errors.bytes());
    // The ring's batch to the trainer's own, and that to `out`, on either side of the keys.
    EXPECT_LE(costs.trainer.device_to_device_copies, 3 * kSteps + 2);
  }
}

TEST_F(SteadyState, OneLaunchFillsSeveralPrefetchedBatches) {
  const Table table = cluster->AddTable("capacity: 200 device: 'cuda'");
  Must(table.AddStep(StepWith(3)));
  const Batch out = Must(table.EmptyBatch(8, {.device = "cuda"}));
  SampleStream samples = Must(table.Samples(8, {.prefetch = 16, .out = out}));
  const StepCosts costs = CostsOf([&] { Must(samples.Next(kPatient, trainer.handle())); }, table);
  ExpectNoWait(costs);
  EXPECT_LE(costs.daemon.launches, kSteps / 4);
  EXPECT_EQ(costs.trainer.host_bytes, 0);
}

TEST_F(SteadyState, AHostTableFeedsTheGpuThroughPinnedMemoryWithNoWait) {
  const Table table = cluster->AddTable("capacity: 200");
  Must(table.AddStep(StepWith(3)));
  const Batch out = Must(table.EmptyBatch(8, {.device = "cuda"}));
  SampleStream samples = Must(table.Samples(8, {.prefetch = 2, .out = out}));
  const StepCosts costs = CostsOf([&] { Must(samples.Next(kPatient, trainer.handle())); }, table);
  ExpectNoWait(costs);
  EXPECT_THAT(costs.trainer.uploads, AllOf(::testing::Ge(kSteps - 2), ::testing::Le(kSteps + 2)));
}

TEST_F(SteadyState, AGpuWriteSendsNoObservationToTheHost) {
  const Table table = cluster->AddTable("capacity: 200 device: 'cuda'");
  const Batch step = Must(StepWith(3).To(FirstGpu()));
  const auto draw = Proto<DrawOptions>("n_step: 3 gamma: 0.9");
  for (int i = 0; i < 6; ++i) Must(table.AddStep(step));
  const SampleOptions into = {
      .draw = draw, .out = Must(table.EmptyBatch(8, {draw, "cuda"})), .stream = trainer.handle()};
  const StepCosts costs = CostsOf(
      [&] {
        Must(table.SendStep(AsForeign(step), {}, {.stream = trainer.handle()}));
        Must(table.Sample(8, into));
      },
      table);
  EXPECT_EQ(costs.trainer.waits + costs.daemon.waits, 0);
  // Each row's reward and flag. The kernel writes its two hashes into pinned memory itself.
  EXPECT_EQ(costs.trainer.host_bytes, kSteps * 32 * 8);
  EXPECT_EQ(costs.daemon.downloaded_bytes, 0);
}

TEST_F(SteadyState, SmallHostWritesShareTheirUploads) {
  const Table table = cluster->AddTable("capacity: 5000 device: 'cuda'");
  const StepCosts costs = CostsOf([&] { Must(table.Extend(NumberedRows(0, {4}))); }, table);
  EXPECT_EQ(costs.daemon.uploads + costs.daemon.launches + costs.daemon.waits, 0);
  EXPECT_TRUE(AreNumberedRows(Must(table.Sample(1000))));
}

TEST_F(SteadyState, TheDaemonTouchesNoGpuThatWasNotNamed) {
  const Table table = cluster->AddTable("capacity: 200 device: 'cuda:1' sampler: 'prioritized'");
  Must(table.Extend(NumberedRows(0, {50})));
  Must(table.Extend(Must(NumberedRows(50, {50}).To(Device::OfGpu(1)))));
  EXPECT_EQ(Must(table.Sample(4)).rows(), 4);
  EXPECT_EQ(Must(Must(table.Samples(4, {.device = "cuda:1"})).Next(kPatient)).value().rows(), 4);
  Must(cluster->client().DeleteTable("replay"));
  EXPECT_EQ(cuda_sim::ReadCounts(folder.Path("counts")).contexts, 0b10);
}

}  // namespace
}  // namespace forebay
