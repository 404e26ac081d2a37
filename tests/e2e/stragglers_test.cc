#include <csignal>
#include <map>

#include "tests/support/cluster.h"

namespace forebay {
namespace {

// Checks that each env's steps come once and in order, over many batches.
class StepOrder {
 public:
  void Check(const Batch& batch) {
    const Ints id = Integers(batch, "observation/id");
    const Ints mask = Integers(batch, column::kMask);
    for (int64_t row = 0; row < batch.rows(); ++row) {
      if (mask[row] == 0) continue;
      ASSERT_EQ(id[4 * row + 2], next_step_by_seed_[id[4 * row + 3]]++);
    }
  }

 private:
  std::map<int64_t, int64_t> next_step_by_seed_;
};

TEST(Stragglers, ASlowWorkerIsPreemptedAndLosesNoFrame) {
  Cluster cluster;
  const Collector collector =
      cluster.AddCollector("num_workers: 4 frames_per_batch: 100 preemptive_threshold: 0.6");
  cluster.Work(4, ScriptedEnv("delay=1000 delay=100000@2"));
  StepOrder order;
  int64_t total = 0;
  for (int64_t from_slow = 0; from_slow < 3;) {
    const Batch batch = NextBatch(collector);
    ASSERT_EQ(batch.shape(), (Shape{4, 25}));
    ASSERT_GE(RealFrames(batch), 60);
    ASSERT_LT(FramesFrom(batch, 2), 25);
    order.Check(batch);
    from_slow += FramesFrom(batch, 2);
    ASSERT_EQ(Must(collector.Frames()), total += RealFrames(batch));
  }
  EXPECT_GT(Must(collector.GetStatus()).preemptions(), 0);
}

TEST(Stragglers, EquallySlowWorkersAreStoppedNearTheThreshold) {
  Cluster cluster;
  const Collector collector =
      cluster.AddCollector("num_workers: 4 frames_per_batch: 400 preemptive_threshold: 0.5");
  cluster.Work(4, ScriptedEnv("delay=10000"));
  const Batch batch = NextBatch(collector);
  EXPECT_GE(RealFrames(batch), 200);
  for (int worker = 0; worker < 4; ++worker) EXPECT_LT(FramesFrom(batch, worker), 100);
}

TEST(Stragglers, PreemptionWorksWithBatchedEnvsJoinedAndATable) {
  Cluster cluster;
  const Table table = cluster.AddTable("capacity: 1000 seed: 1");
  const Collector collector = cluster.AddCollector(
      "num_workers: 2 frames_per_batch: 48 preemptive_threshold: 0.5 cat_results: '0' tables: "
      "'replay'");
  cluster.Work(2, ScriptedEnv("hang=3@1", {"--num-envs", "3"}));
  int64_t real = 0;
  for (int i = 0; i < 3; ++i) {
    const Batch batch = NextBatch(collector);
    EXPECT_EQ(batch.shape(), (Shape{6, 8}));
    EXPECT_LT(RealFrames(batch), 48);
    EXPECT_EQ(Must(table.Size()), real += RealFrames(batch));
  }
  EXPECT_THAT(Integers(Must(table.Sample(1000)), column::kReward), Each(1));
}

TEST(Stragglers, AShortRoundAfterAFullOneIsPaddedWithZeros) {
  Cluster cluster;
  const Collector collector =
      cluster.AddCollector("num_workers: 3 frames_per_batch: 24 stall_timeout: 3");
  cluster.Work(3, ScriptedEnv("length=100 hang=12@1 hang=9@2"));
  EXPECT_EQ(RealFrames(NextBatch(collector)), 24);
  const Batch batch = NextBatch(collector);
  EXPECT_EQ(RealFrames(batch), 11);
  Ints cut(24);
  cut[7] = cut[10] = 1;
  EXPECT_EQ(Integers(batch, column::kCut), cut);
  EXPECT_THAT(Integers(batch.Rows(11, 13), "observation/id"), Each(0));
}

TEST(Stragglers, AnElasticBatchIsAlwaysFull) {
  Cluster cluster;
  const Collector collector =
      cluster.AddCollector("num_workers: 3 frames_per_batch: 118 quota: 'elastic'");
  cluster.Work(3, ScriptedEnv("delay=100 delay=50000@1", {"--num-envs", "2"}));
  StepOrder order;
  for (int i = 0; i < 20; ++i) {
    const Batch batch = NextBatch(collector);
    ASSERT_EQ(RealFrames(batch), 120);
    ASSERT_EQ(2 * batch.shape().back(),
              std::max({FramesFrom(batch, 0), FramesFrom(batch, 1), FramesFrom(batch, 2)}));
    ASSERT_LT(FramesFrom(batch, 1), 40);
    order.Check(batch);
  }
}

// Worker 1 of 4 delivers 12 steps, and then hangs inside its env or is frozen by SIGSTOP.
class StuckWorker : public ::testing::TestWithParam<bool> {
 protected:
  Collector Start(const std::string& options) {
    const bool frozen = GetParam();
    Collector collector = cluster.AddCollector("num_workers: 4 frames_per_batch: 40 " + options);
    cluster.Work(4, ScriptedEnv(frozen ? "delay=500" : "delay=500 hang=13@1"));
    int64_t delivered = 0;
    WaitUntil([&] { return (delivered += FramesFrom(NextBatch(collector), 1)) >= 12; });
    if (frozen) kill(static_cast<pid_t>(Must(collector.GetStatus()).workers(1).pid()), SIGSTOP);
    return collector;
  }

  Cluster cluster;
};

TEST_P(StuckWorker, DoesNotHoldUpRoundsThatCanReachTheThreshold) {
  const Collector collector = Start("preemptive_threshold: 0.5 stall_timeout: 1000");
  for (int i = 0; i < 20; ++i) ASSERT_GE(RealFrames(NextBatch(collector)), 20);
  EXPECT_EQ(Must(collector.GetStatus()).worker_failures(), 0);
}

TEST_P(StuckWorker, IsReportedStalledWhenRoundsCannot) {
  const Collector collector = Start("preemptive_threshold: 0.9 stall_timeout: 2");
  WaitUntil([&] {
    const Batch batch = NextBatch(collector);
    return FramesFrom(batch, 1) == 0 && RealFrames(batch) == 30;
  });
  EXPECT_THAT(cluster.AwaitWarning("worker 1"), HasSubstr("is stalled"));
  EXPECT_EQ(Must(collector.GetStatus()).workers(1).state(), "stalled");
}

INSTANTIATE_TEST_SUITE_P(HungOrFrozen, StuckWorker, ::testing::Bool());

}  // namespace
}  // namespace forebay
