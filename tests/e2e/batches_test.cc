#include <set>

#include "tests/support/cluster.h"

namespace forebay {
namespace {

struct ShapeCase {
  const char* options;
  std::optional<int> num_envs;
  Shape shape;
};

class ShapeTable : public ::testing::TestWithParam<ShapeCase> {};

// Where the frame at `row` must come from: its worker, its env and its step. Async batches may
// come from either worker.
Ints OriginOf(const ShapeCase& c, int64_t row, int64_t async_worker) {
  const std::string options = c.options;
  const int64_t envs = c.num_envs.value_or(1);
  const int64_t length = c.shape.back();
  if (options.find("async") != std::string::npos) return {async_worker, row / length, row % length};
  const int64_t steps = Must(CountElements(c.shape)) / (2 * envs);
  if (options.find("'-1'") != std::string::npos)
    return {row % length / steps, row / length, row % steps};
  return {row / (envs * steps), row / steps % envs, row % steps};
}

TEST_P(ShapeTable, HasItsShapeWithEveryFrameInPlaceAndGoesIntoATable) {
  const ShapeCase& c = GetParam();
  Cluster cluster;
  const Collector collector = cluster.AddCollector(fmt::format("num_workers: 2 {}", c.options));
  std::vector<std::string> flags = ScriptedEnv("delay=2000@0");
  if (c.num_envs) flags.insert(flags.end(), {"--num-envs", std::to_string(*c.num_envs)});
  cluster.Work(2, flags);

  const Batch batch = NextBatch(collector);
  ASSERT_EQ(batch.shape(), c.shape);
  const Ints id = Integers(batch, "observation/id");
  const Ints workers = Integers(batch, column::kWorker);
  for (int64_t row = 0; row < batch.rows(); ++row) {
    ASSERT_EQ(Ints(&id[4 * row], &id[4 * row + 3]), OriginOf(c, row, workers[0])) << row;
    ASSERT_EQ(workers[row], id[4 * row]);
  }
  EXPECT_EQ(RealFrames(batch), batch.rows());
  EXPECT_EQ(NumbersOfKeys(Must(cluster.AddTable("capacity: 100").Extend(batch))),
            Range(0, batch.rows()));
}

INSTANTIATE_TEST_SUITE_P(
    Cells, ShapeTable,
    ::testing::Values(ShapeCase{"frames_per_batch: 24", std::nullopt, {2, 12}},
                      ShapeCase{"frames_per_batch: 24 cat_results: '0'", std::nullopt, {24}},
                      ShapeCase{"frames_per_batch: 24 cat_results: '-1'", std::nullopt, {24}},
                      ShapeCase{"frames_per_batch: 24 mode: 'async'", std::nullopt, {24}},
                      ShapeCase{"frames_per_batch: 24", 3, {2, 3, 4}},
                      ShapeCase{"frames_per_batch: 24 cat_results: '0'", 3, {6, 4}},
                      ShapeCase{"frames_per_batch: 24 cat_results: '-1'", 3, {3, 8}},
                      ShapeCase{"frames_per_batch: 24 mode: 'async'", 3, {3, 8}},
                      ShapeCase{"frames_per_batch: 24", 1, {2, 1, 12}},
                      ShapeCase{"frames_per_batch: 24 cat_results: '0'", 1, {2, 12}},
                      ShapeCase{"frames_per_batch: 24 cat_results: '-1'", 1, {1, 24}},
                      ShapeCase{"frames_per_batch: 24 mode: 'async'", 1, {1, 24}},
                      ShapeCase{"frames_per_batch: 25", std::nullopt, {2, 13}},
                      ShapeCase{"frames_per_batch: 20", 3, {2, 3, 4}}));

TEST(Batches, EndWithTheOneThatReachesTotalFrames) {
  for (const std::string mode : {"sync", "async"}) {
    Cluster cluster;
    const Collector collector = cluster.AddCollector(
        "num_workers: 2 frames_per_batch: 24 total_frames: 50 mode: '" + mode + "'");
    Subprocess& workers = cluster.Work(2, ScriptedEnv(""));
    int batches = 0;
    while (Must(collector.Next({.wait = kPatient}))) ++batches;
    EXPECT_EQ(batches, 3);
    EXPECT_EQ(Must(collector.Frames()), 72);
    if (mode == "sync") Must(cluster.client().DeleteCollector("train"));
    EXPECT_TRUE(workers.Wait()->ok());
  }
}

TEST(Batches, ShowTrueFinalObservationsAndHowEachEpisodeEnded) {
  Cluster cluster;
  const Collector collector = cluster.AddCollector("num_workers: 3 frames_per_batch: 12");
  cluster.Work(3, ScriptedEnv("length=3 ending=2@1 ending=3@2"));
  const Batch batch = NextBatch(collector);
  EXPECT_THAT(Integers(batch.Rows(0, 4), "observation/count"), ElementsAre(0, 1, 2, 0));
  EXPECT_THAT(Integers(batch.Rows(0, 4), "next/observation/count"), ElementsAre(1, 2, 3, 1));
  EXPECT_THAT(Integers(batch, column::kTerminated),
              ElementsAre(0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0));
  EXPECT_THAT(Integers(batch, column::kTruncated), ElementsAre(0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1, 0));
  EXPECT_THAT(Integers(batch, column::kDone), ElementsAre(0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1, 0));

  const std::vector<Episode> episodes = Must(collector.Episodes());
  ASSERT_EQ(episodes.size(), 3);
  const Episode& last = episodes[2];
  EXPECT_EQ(last.episode_return(), 3);
  EXPECT_THAT((Ints{last.length(), last.traj_id(), last.worker(), last.policy_version()}),
              ElementsAre(3, 4, 2, -1));
  EXPECT_FALSE(last.has_env_return());
  EXPECT_TRUE(Must(collector.Episodes()).empty());
}

TEST(Batches, StayAsTheyWereWhileOthersComeAndAfterTheDaemonHasGone) {
  Cluster cluster;
  const Collector collector = cluster.AddCollector("num_workers: 2 frames_per_batch: 24");
  cluster.Work(2, ScriptedEnv(""));
  const Batch held = NextBatch(collector);
  const std::string before = Fingerprint(held);
  for (int i = 0; i < 100; ++i) NextBatch(collector);
  cluster.daemon().Stop();
  EXPECT_EQ(Fingerprint(held), before);
}

TEST(Batches, AreFixedByteForByteByASeed) {
  const auto collect = [](const char* seed) {
    Cluster cluster;
    const Collector collector =
        cluster.AddCollector("num_workers: 3 frames_per_batch: 1200 init_random_frames: 1500");
    cluster.Work(3, {"--env", "Pendulum-v1", "--num-envs", "2", "--policy", "mlp", "--head",
                     "tanh-gaussian", "--seed", seed});
    std::string bytes;
    for (int i = 0; i < 3; ++i) {
      const Batch batch = NextBatch(collector);
      EXPECT_NE(Reals(batch.Rows(0, 400), column::kAction),
                Reals(batch.Rows(400, 400), column::kAction));
      bytes += Fingerprint(batch);
    }
    return bytes;
  };
  const std::string first = collect("7");
  EXPECT_TRUE(collect("7") == first);
  EXPECT_FALSE(collect("8") == first);
}

TEST(Batches, AreNotLostToTimeoutsOrInterruptions) {
  Cluster cluster;
  const Collector collector = cluster.AddCollector("num_workers: 1 frames_per_batch: 4");
  EXPECT_TRUE(
      Fails(collector.Next({.wait = {0}}), StatusCode::kDeadlineExceeded, "0 of 1 workers"));
  cluster.Work(1, ScriptedEnv("delay=30000 length=1000"));
  for (int64_t batches = 0, calls = 0; batches < 6; ++calls) {
    const auto batch = collector.Next(
        {.wait = calls % 2 == 0 ? Wait{0.01} : Wait{.interrupted = [] { return true; }}});
    if (batch.ok()) {
      ASSERT_EQ(Integers(**batch, column::kStep), Range(4 * batches++, 4));
    }
  }
}

// A greedy policy that always takes this action.
Batch AlwaysTake(int64_t action) {
  std::vector<float> bias(4);
  bias[action] = 1;
  return Must(Batch::FromArrays(
      {}, {Array::Of("weight", std::vector<float>(20), {4, 5}), Array::Of("bias", bias, {4})}));
}

TEST(Weights, EveryFramesActionMatchesItsPolicyVersion) {
  for (const std::string mode : {"sync", "async"}) {
    Cluster cluster;
    const Collector collector =
        cluster.AddCollector("num_workers: 2 frames_per_batch: 2000 mode: '" + mode + "'");
    EXPECT_EQ(Must(collector.Publish(AlwaysTake(1))), 1);
    cluster.Work(2, ScriptedEnv("", {"--policy", "mlp", "--num-envs", "2"}));
    std::set<int64_t> seen;
    for (int64_t version = 1; version < 20; ++version) {
      const Batch batch = NextBatch(collector);
      Ints versions = Integers(batch, column::kPolicyVersion);
      seen.insert(versions.begin(), versions.end());
      if (mode == "sync") {
        ASSERT_THAT(versions, Each(version));
      }
      for (int64_t& value : versions) value %= 4;
      ASSERT_EQ(Integers(batch, column::kAction), versions);
      Must(collector.Publish(AlwaysTake((version + 1) % 4)));
    }
    EXPECT_GT(seen.size(), 5);
  }
}

TEST(Weights, OfAHundredAndFiftyMegabytesArriveExactly) {
  Cluster cluster;
  const Collector collector = cluster.AddCollector("num_workers: 1 frames_per_batch: 1");
  // Only the last hidden unit is ever on, and it votes for action 2.
  constexpr int64_t kHidden = 1'875'000;
  std::vector<double> first(kHidden * 5), bias(kHidden), second(4 * kHidden);
  bias.back() = second[3 * kHidden - 1] = 1;
  const Batch weights = Must(Batch::FromArrays(
      {}, {Array::Of("0.weight", first, {kHidden, 5}), Array::Of("0.bias", bias, {kHidden}),
           Array::Of("1.weight", second, {4, kHidden})}));
  ASSERT_EQ(weights.bytes(), 150'000'000);
  Must(collector.Publish(weights));
  cluster.Work(1, ScriptedEnv("", {"--policy", "mlp"}));
  EXPECT_THAT(Integers(NextBatch(collector), column::kAction), ElementsAre(2));
}

TEST(Evaluation, ReturnsItsEpisodesStoresNothingAndRestartsCollection) {
  Cluster cluster;
  const Table table = cluster.AddTable("capacity: 100");
  const Collector collector = cluster.AddCollector(
      "num_workers: 2 frames_per_batch: 8 tables: 'replay' init_random_frames: 100");
  cluster.Work(2, ScriptedEnv("length=5 length=50@1", {"--policy", "mlp", "--num-envs", "2"}));
  NextBatch(collector);
  Must(collector.Publish(AlwaysTake(1)));
  Ints returns;
  for (const Episode& episode : Must(collector.Evaluate(7, kPatient))) {
    returns.push_back(static_cast<int64_t>(episode.episode_return()));
    EXPECT_EQ(episode.policy_version(), 1);
  }
  EXPECT_THAT(returns, ElementsAre(5, 5, 5, 5, 50, 50, 50));
  EXPECT_EQ(Must(table.Size()), 8);
  EXPECT_TRUE(Must(collector.Episodes()).empty());
  const Batch after = NextBatch(collector);
  EXPECT_THAT(Integers(after, column::kTrajId), ElementsAre(4, 4, 5, 5, 6, 6, 7, 7));
  EXPECT_EQ(Integers(after, column::kStep), Integers(after, "observation/count"));
}

}  // namespace
}  // namespace forebay
