// Priorities, queues, slices and images, through the client and real workers.

#include <future>

#include "client/calls.h"
#include "tests/support/cluster.h"
#include "tests/support/stacked_envs.h"

namespace forebay {
namespace {

constexpr char kQueue[] = "sampler: 'fifo' remover: 'none' max_times_sampled: 1 ";

TEST(Replay, UpdatesSentWithoutWaitingApplyInOrderAndReportTheirFailure) {
  Cluster cluster;
  const Table table = cluster.AddTable("capacity: 300 sampler: 'max_heap'");
  const Ints keys = Must(table.Extend(NumberedRows(0, {300})));
  for (const int64_t id : Range(0, 300)) {
    Must(table.SendPriorities(Ints{keys[id], id == 0 ? -1 : keys[id - 1]}, std::array{5.0, 0.0}));
    if (id % 5 == 0) {
      ASSERT_THAT(Integers(*Must(Must(table.Samples(1)).Next(kPatient)), "id"), ElementsAre(id));
    } else if (id % 50 == 49) {
      ASSERT_THAT(Integers(Must(table.Sample(1)), "id"), ElementsAre(id));
    }
  }
  EXPECT_TRUE(IsInvalid(table.SendPriorities(Ints{0}, std::array{-1.0}), "nothing was updated"));
  EXPECT_EQ(Must(table.GetStatus()).priority_updates(), 599);
  // A handle that goes sends what it still has.
  Must(Must(cluster.client().GetTable("replay")).SendPriorities(Ints{keys[7]}, std::array{9.0}));
  EXPECT_THAT(Integers(Must(table.Sample(1)), "id"), ElementsAre(7));

  Must(cluster.client().DeleteTable("replay"));
  Must(table.SendPriorities(Ints{0}, std::array{1.0}));
  EXPECT_TRUE(Fails(table.Flush(kPatient), StatusCode::kNotFound, "without waiting were lost"));
  EXPECT_TRUE(table.Flush().ok());
}

TEST(Replay, EachBatchGetsItsOwnBetaAtAnyPrefetchDepth) {
  Cluster cluster;
  const Table table =
      cluster.AddTable("capacity: 2 sampler: 'prioritized' alpha: 1 eps: 0 seed: 1");
  Must(table.Extend(NumberedRows(0, {2}), {.priorities = std::array{1.0, 2.0}}));
  for (const int64_t depth : {0, 1, 2, 7}) {
    Ints asked;
    const auto beta = [&asked](int64_t number) {
      return static_cast<double>(asked.emplace_back(number));
    };
    SampleStream samples = Must(table.Samples(64, {.prefetch = depth, .beta_schedule = beta}));
    for (int number = 0; number < 20; ++number) {
      const std::vector<double> weights = Reals(*Must(samples.Next(kPatient)), column::kWeight);
      ASSERT_EQ(*std::min_element(weights.begin(), weights.end()), std::ldexp(1, -number));
    }
    EXPECT_EQ(asked, Range(0, 20 + depth));
  }
  EXPECT_TRUE(IsInvalid(
      Must(table.Samples(1, {.beta_schedule = [](int64_t) { return -1; }})).Next(kPatient),
      "beta is -1"));
}

TEST(Replay, AQueueMeetsAWaitingSampleAndLosesNothingToAStreamOrATimeout) {
  Cluster cluster;
  const Table queue = cluster.AddTable(kQueue + std::string("capacity: 10"));
  const int64_t first = Must(queue.Extend(NumberedRows(0, {7})))[0];
  auto sample = std::async([&] { return queue.Sample(8, {.wait = kPatient}); });
  WaitUntil([&] { return Must(queue.GetStatus()).waiting_samplers() == 1; });
  Must(queue.Extend(NumberedRows(7, {5})));
  EXPECT_EQ(Integers(Must(sample.get()), "id"), Range(0, 8));
  {
    SampleStream samples = Must(queue.Samples(3));
    EXPECT_EQ(Integers(*Must(samples.Next(kPatient)), "id"), Range(8, 3));
    EXPECT_TRUE(Fails(samples.Next({0}), StatusCode::kDeadlineExceeded, "leaves 1 draws"));
    Must(queue.Extend(NumberedRows(12, {9})));
  }
  EXPECT_TRUE(Fails(queue.Extend(NumberedRows(0, {1}), {.wait = {0}}),
                    StatusCode::kDeadlineExceeded, "waiting for room"));
  auto write = std::async([&] { return queue.Extend(NumberedRows(21, {1}), {.wait = kPatient}); });
  EXPECT_EQ(Must(queue.Delete(Ints{first + 11, first + 11, first + 3})), 1);
  Must(write.get());
  EXPECT_EQ(Integers(*Must(Must(queue.Samples(10, {.prefetch = 1})).Next(kPatient)), "id"),
            Range(12, 10));

  SampleStream waiting = Must(queue.Samples(1));
  auto next = std::async([&] { return waiting.Next(kPatient); });
  WaitUntil([&] { return Must(queue.GetStatus()).waiting_samplers() == 1; });
  waiting.Close();
  EXPECT_FALSE(Must(next.get()));
}

TEST(Replay, AQueuesStreamEndsOnceItsCollectorIsDeletedButALaterOneWaits) {
  Cluster cluster;
  const Table queue = cluster.AddTable(kQueue + std::string("capacity: 10"));
  cluster.AddCollector("mode: 'async' tables: 'replay'");
  SampleStream earlier = Must(queue.Samples(1));
  Must(cluster.client().DeleteCollector("train"));
  EXPECT_FALSE(Must(earlier.Next(kPatient)));
  EXPECT_EQ(Must(queue.Samples(1)).Next({0}).status().code(), StatusCode::kDeadlineExceeded);
}

TEST(Replay, OneCollectorFeedsAQueueEveryFrameOnceAndATableItsSlices) {
  Cluster cluster;
  const Table queue = cluster.AddTable(kQueue + std::string("capacity: 20"), "queue");
  const Table replay = cluster.AddTable("capacity: 1000");
  cluster.AddCollector("mode: 'async' tables: ['queue', 'replay'] total_frames: 1200");
  cluster.Work(2, {"--env", "CartPole-v1", "--num-envs", "4"});
  SampleStream samples = Must(queue.Samples(20));
  Ints keys;
  while (const std::optional<Batch> batch = Must(samples.Next(kPatient))) {
    for (const int64_t key : Integers(*batch, column::kKey)) keys.push_back(key);
  }
  EXPECT_EQ(keys, Range(keys.at(0), 1200));

  const Batch slices = Must(replay.Sample(200, {.draw = Proto<DrawOptions>("slice_len: 8")}));
  ASSERT_THAT(slices.shape(), ElementsAre(200, 8));
  EXPECT_EQ(Integers(slices, column::kKey).size(), 200);
  const std::vector<double> before = Reals(slices, column::kObservation);
  const std::vector<double> after = Reals(slices, column::kNextObservation);
  for (int64_t row = 0; row < slices.rows(); ++row) {
    ASSERT_TRUE(row % 8 == 7 ||
                std::equal(&after[row * 4], &after[row * 4] + 4, &before[row * 4 + 4]));
  }
  const Batch episodes = Must(replay.SampleEpisodes(30));
  const Ints done = Integers(episodes, column::kDone);
  EXPECT_EQ(std::count(done.begin(), done.end(), 1), 30);
}

TEST(Replay, SlicesAreRefundedByTheirRealFrames) {
  Cluster cluster;
  const Table table = cluster.AddTable("capacity: 10 sampler: 'fifo'");
  Must(table.Extend(NumberedSteps(0, 3), {.writer = "env"}));
  SampleStream samples =
      Must(table.Samples(2, {.draw = Proto<DrawOptions>("slice_len: 5 pad: true"), .prefetch = 8}));
  Must(samples.Next(kPatient));
  samples.Close();
  WaitUntil([&] { return Must(table.GetStatus()).refunded() > 0; });
  EXPECT_EQ(Must(table.GetStatus()).refunded(), 7 * 2 * 3);
}

TEST(Replay, PackedWritesToAGpuTableGiveThePlainTablesSamples) {
  Cluster cluster(FOREBAY_SIM_PROGRAM);
  const Table plain = cluster.AddTable("capacity: 50 seed: 2", "plain");
  const Table packed = cluster.AddTable("capacity: 50 seed: 2 frame_stack: 4 device: 'cuda'");
  StackedEnvs env(StackedEnvs::Kind::kRepeatsFirst, 1, 4, 9);
  const SampleOptions options = {.draw = Proto<DrawOptions>("slice_len: 2 n_step: 2 gamma: 0.5")};
  for (int round = 0; round < 12; ++round) {
    const Batch frames = env.Step(7).Rows(0, 7);
    Must(plain.Extend(frames));
    Must(packed.Extend(frames));
    ASSERT_TRUE(Fingerprint(Must(packed.Sample(40, options))) ==
                Fingerprint(Must(plain.Sample(40, options))));
  }
}

}  // namespace
}  // namespace forebay
