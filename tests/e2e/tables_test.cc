#include <future>
#include <set>

#include "client/calls.h"
#include "tests/support/cluster.h"

namespace forebay {
namespace {

TEST(Tables, RefuseAMismatchedWriteWhole) {
  Cluster cluster;
  const Table table = cluster.AddTable("capacity: 4 seed: 1");
  Must(table.Extend(NumberedRows(0, {4})));
  const Batch rows = NumberedRows(50, {4});
  const Batch without = rows.Select([](const Column& c) { return c.name != "wide"; });
  const auto with = [](const Batch& batch, const Array& array) {
    return Must(batch.With(Must(Batch::FromArrays({4}, {array}))));
  };
  EXPECT_EQ(
      MessageOf(
          table.Extend(with(without, Array::Of("wide", std::vector<float>(4), {1}))).status()),
      "table \"replay\": column \"wide\" is float32[6] but the batch has float32[1]; nothing was "
      "written");
  EXPECT_TRUE(
      IsInvalid(table.Extend(with(without, Array::Of("wide", std::vector<double>(24), {6}))),
                "has float64[6]"));
  EXPECT_TRUE(IsInvalid(table.Extend(without), "\"wide\" is missing"));
  EXPECT_TRUE(
      IsInvalid(table.Extend(with(rows, Array::Of("more", Range(0, 4)))), "extra column \"more\""));
  EXPECT_THAT(Integers(Must(table.Sample(100)), "id"), Each(::testing::Lt(4)));
  EXPECT_EQ(Must(table.GetStatus()).inserted(), 4);
}

TEST(Tables, SurviveMalformedRequests) {
  Cluster cluster;
  const Table table = cluster.AddTable("capacity: 4");
  const auto channel = Must(Channel::Connect(cluster.daemon().address(), {60}));
  auto extend = Proto<v1::ExtendRequest>(
      "table: 'replay' batch {shape: 2 columns {name: 'a' dtype: DTYPE_FLOAT32 shape: 2 data: "
      "'abc'}}");
  EXPECT_TRUE(
      IsInvalid(Ask<v1::Empty>(*channel, "Extend", extend, {}), "column \"a\" has 3 bytes"));
  auto unparsable = Proto<v1::Tensor>("data: '\\xff'");
  EXPECT_TRUE(IsInvalid(Ask<v1::Empty>(*channel, "ReportWorkerExit", unparsable, {}),
                        "not a valid forebay.v1.ReportWorkerExitRequest"));
  EXPECT_EQ(Ask<v1::Empty>(*channel, "Nothing", extend, {}).status().code(),
            StatusCode::kUnimplemented);
  EXPECT_EQ(Must(table.Size()), 0);

  Must(table.Extend(NumberedRows(0, {2})));
  EXPECT_TRUE(IsInvalid(table.Sample(0), "batch_size is 0"));
  EXPECT_TRUE(IsInvalid(table.Sample(1, {.wait = {-1}}), "timeout is -1"));
  EXPECT_TRUE(IsInvalid(table.Samples(1, {.prefetch = -1}), "prefetch is -1"));
  EXPECT_TRUE(
      Fails(table.Sample(INT64_MAX), StatusCode::kResourceExhausted, "use smaller batches"));
  EXPECT_EQ(Must(table.GetStatus()).sampled(), 0);
}

TEST(Tables, KeepTheNewestRowsOfAnOversizedWrite) {
  Cluster cluster;
  const Table table = cluster.AddTable("capacity: 5 seed: 1");
  EXPECT_EQ(NumbersOfKeys(Must(table.Extend(NumberedRows(0, {13})))), Range(0, 13));
  const Ints ids = Integers(Must(table.Sample(200)), "id");
  EXPECT_THAT(std::set(ids.begin(), ids.end()), ElementsAre(8, 9, 10, 11, 12));
}

TEST(Tables, KeepLargeIntegersAndRewardsThatBeganAsIntegers) {
  Cluster cluster;
  const Table table = cluster.AddTable("capacity: 1");
  const Ints large = {(int64_t{1} << 53) + 1};
  Must(table.Add(
      Must(Batch::FromArrays({}, {Array::Of("n", large), Array::Of(column::kReward, Ints{0})}))));
  EXPECT_EQ(NumberOfKey(Must(table.Add(Must(Batch::FromArrays(
                {}, {Array::Of("n", large), Array::Of(column::kReward, std::array{0.5})}))))),
            1);
  const Batch sample = Must(table.Sample(1));
  EXPECT_EQ(Integers(sample, "n"), large);
  EXPECT_THAT(Reals(sample, column::kReward), ElementsAre(0.5));
}

TEST(Tables, ServeAFifteenMegabyteSample) {
  Cluster cluster;
  const Table table = cluster.AddTable("capacity: 400000");
  Must(table.Extend(NumberedRows(0, {400'000})));
  const Batch sample = Must(table.Sample(350'000));
  EXPECT_GT(sample.bytes(), 15'000'000);
  EXPECT_TRUE(AreNumberedRows(sample));
}

TEST(Tables, TimeOutOnMinSizeAndThenServeTheSameClient) {
  Cluster cluster;
  const Table table = cluster.AddTable("capacity: 20 min_size: 10");
  SampleStream samples = Must(table.Samples(4));
  Must(table.Extend(NumberedRows(0, {3})));
  EXPECT_TRUE(Fails(table.Sample(4, {.wait = {0.2}}), StatusCode::kDeadlineExceeded,
                    "min_size: it holds 3 of 10"));
  EXPECT_TRUE(
      Fails(samples.Next({0}), StatusCode::kDeadlineExceeded, "min_size: it holds 3 of 10"));
  Must(table.Extend(NumberedRows(3, {7})));
  EXPECT_TRUE(AreNumberedRows(Must(table.Sample(4, {.wait = {0.2}}))));
  EXPECT_TRUE(AreNumberedRows(*Must(samples.Next(kPatient))));
}

TEST(Tables, DropAWaiterThatIsInterruptedAndFailOneWhenDeleted) {
  Cluster cluster;
  const Table table = cluster.AddTable("capacity: 20");
  const auto waiting = [&] { return Must(table.GetStatus()).waiting_samplers() == 1; };
  EXPECT_TRUE(Fails(table.Sample(1, {.wait = {.interrupted = waiting}}), StatusCode::kCancelled,
                    "interrupted"));
  WaitUntil([&] { return !waiting(); });
  auto sample = std::async([&] { return table.Sample(1); });
  WaitUntil(waiting);
  Must(cluster.client().DeleteTable("replay"));
  EXPECT_TRUE(Fails(sample.get(), StatusCode::kNotFound, "deleted"));
}

TEST(Tables, DeletingACollectorEndsTheStreamsThatWaitedOnItButNoLaterOnes) {
  Cluster cluster;
  const Table table = cluster.AddTable("capacity: 20");
  cluster.AddCollector("mode: 'async' tables: 'replay'");
  SampleStream earlier = Must(table.Samples(1));
  WaitUntil([&] { return Must(table.GetStatus()).waiting_samplers() == 1; });
  Must(cluster.client().DeleteCollector("train"));
  EXPECT_FALSE(Must(earlier.Next(kPatient)));
  SampleStream later = Must(table.Samples(1));
  WaitUntil([&] { return Must(table.GetStatus()).waiting_samplers() == 1; });
  Must(table.Extend(NumberedRows(0, {1})));
  EXPECT_TRUE(Must(later.Next(kPatient)));
}

TEST(RateLimit, HoldsEachSideInTurnSpendsNothingOnATimeoutAndCanBeLifted) {
  Cluster cluster;
  const Table table = cluster.AddTable("capacity: 100 samples_per_insert: 2 tolerance: 5");
  Must(table.Extend(NumberedRows(0, {11})));
  EXPECT_TRUE(Fails(table.Extend(NumberedRows(0, {1}), {.wait = {0}}),
                    StatusCode::kDeadlineExceeded, "20 frames behind writing"));
  auto write = std::async([&] { return table.Extend(NumberedRows(11, {1})); });
  Must(table.Sample(50));
  EXPECT_THAT(NumbersOfKeys(Must(write.get())), ElementsAre(11));
  EXPECT_TRUE(Fails(table.Sample(1, {.wait = {0}}), StatusCode::kDeadlineExceeded,
                    "28 frames ahead of writing"));
  EXPECT_EQ(Must(table.GetStatus()).sampled(), 50);
  auto sample = std::async([&] { return table.Sample(1); });
  Must(table.SetRateLimit(std::nullopt));
  EXPECT_TRUE(sample.get().ok());
}

TEST(RateLimit, RefundsPrefetchesThatWereNeverUsed) {
  Cluster cluster;
  const Table table = cluster.AddTable("capacity: 100 samples_per_insert: 1 tolerance: 1000");
  Must(table.Extend(NumberedRows(0, {10})));
  {
    SampleStream samples = Must(table.Samples(10, {.prefetch = 20}));
    for (int i = 0; i < 3; ++i) Must(samples.Next(kPatient));
  }
  WaitUntil([&] { return Must(table.GetStatus()).refunded() > 0; });
  // How far the stream had drawn ahead by its close depends on timing.
  const v1::TableStatus status = Must(table.GetStatus());
  EXPECT_EQ(status.sampled() - status.refunded(), 30);
  EXPECT_LE(status.refunded(), 200);
}

TEST(RateLimit, PacesWorkersAndSamplesEndWhenTheyHaveFinished) {
  Cluster cluster;
  const Table table =
      cluster.AddTable("capacity: 5000 min_size: 100 samples_per_insert: 4 tolerance: 400");
  const Collector collector = cluster.AddCollector(
      "mode: 'async' tables: 'replay' total_frames: 5000 init_random_frames: 100");
  cluster.Work(2, ScriptedEnv("", {"--policy", "mlp", "--num-envs", "2"}));
  SampleStream samples = Must(table.Samples(50));
  int64_t sampled = 0;
  while (const std::optional<Batch> batch = Must(samples.Next(kPatient))) sampled += batch->rows();
  EXPECT_EQ(Must(table.Size()), 5000);
  EXPECT_EQ(sampled, 4 * (5000 - 100) + 400 + 50);
  const v1::CollectorStatus status = Must(collector.GetStatus());
  EXPECT_THAT(status.frames() - status.policy_frames(),
              AllOf(::testing::Ge(100), ::testing::Le(200)));
}

TEST(RateLimit, SixtyFourFastWritersStopWhenNothingIsAdmitted) {
  Cluster cluster;
  const Table table = cluster.AddTable("capacity: 100000 samples_per_insert: 1 tolerance: 640");
  const Collector collector = cluster.AddCollector("mode: 'async' tables: 'replay'");
  cluster.Work(64, ScriptedEnv(""));
  v1::CollectorStatus status;
  WaitUntil([&] {
    status = Must(collector.GetStatus());
    return Must(table.GetStatus()).waiting_writers() == 1 &&
           std::count_if(status.workers().begin(), status.workers().end(),
                         [](const auto& w) { return w.state() == "idle"; }) == 64;
  });
  int64_t held = -status.frames();
  for (const v1::WorkerStatus& worker : status.workers()) held += worker.frames();
  // The nth to join is given 640 / n frames.
  EXPECT_LE(held, 640 * 5);
  EXPECT_LE(status.frames(), 2 * 640 + 1);
}

TEST(Devices, HostAndSimulatedGpuTablesGiveIdenticalSamples) {
  Cluster cluster(FOREBAY_SIM_PROGRAM);
  const Table host = cluster.AddTable("capacity: 500 seed: 3", "host");
  const Table gpu = cluster.AddTable("capacity: 500 seed: 3 device: 'cuda:1'", "gpu");
  const Collector collector = cluster.AddCollector(
      "num_workers: 2 frames_per_batch: 300 tables: ['host', 'gpu'] device: 'cuda'");
  cluster.Work(2, {"--env", "CartPole-v1", "--num-envs", "3", "--policy", "mlp"});
  for (int i = 0; i < 4; ++i) {
    EXPECT_EQ(NextBatch(collector).device().Name(), "cuda:0");
    ASSERT_TRUE(Fingerprint(Must(gpu.Sample(128))) == Fingerprint(Must(host.Sample(128))));
  }
  EXPECT_EQ(Must(collector.Next({.device = "cpu:2"}))->device().Name(), "cpu:2");

  SampleStream from_gpu = Must(gpu.Samples(32, {.device = "cuda:1", .prefetch = 7}));
  for (int i = 0; i < 20; ++i) {
    const Batch sample = *Must(from_gpu.Next(kPatient));
    EXPECT_EQ(sample.device().Name(), "cuda:1");
    ASSERT_TRUE(Fingerprint(Must(sample.To(Device()))) == Fingerprint(Must(host.Sample(32))));
  }
}

TEST(Devices, WritesComeFromAnyDeviceAndAMissingGpuIsAnError) {
  Cluster cluster;
  const Table table = cluster.AddTable("capacity: 10");
  Must(table.Extend(
      Must(NumberedRows(0, {2, 5}).To(Must(Device::Parse("cuda:1")), /*non_blocking=*/true))));
  EXPECT_TRUE(AreNumberedRows(Must(table.Sample(20))));
  EXPECT_TRUE(Fails(table.Sample(1, {.device = "cuda:2"}), StatusCode::kFailedPrecondition,
                    "not available"));
  EXPECT_TRUE(Fails(
      cluster.client().CreateTable("gpu", Proto<TableOptions>("capacity: 1 device: 'cuda:99'")),
      StatusCode::kFailedPrecondition, "not available"));
}

}  // namespace
}  // namespace forebay
