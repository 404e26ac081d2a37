// Samples into the caller's own buffers. Linked once against the simulated CUDA runtime and once
// against the real one.

#include <csignal>

#include "tests/support/same_host.h"
#include "tests/support/stacked_envs.h"

namespace forebay {
namespace {

class FixedBuffers : public SameHostTest {
 protected:
  // `table` and the host's `twin` have the same seed and frames.
  void ExpectTheTwinsSamples(const Table& table, const Table& twin, const DrawOptions& draw) const {
    const Batch out = Must(table.EmptyBatch(5, {draw, device.Name()}));
    ASSERT_EQ(out.device(), device);
    for (int i = 0; i < 2; ++i) {
      ASSERT_EQ(Must(table.Sample(5, {.draw = draw, .out = out})).data(0), out.data(0));
      ASSERT_TRUE(OnHost(out) == Fingerprint(Must(twin.Sample(5, {draw}))));
    }
    SampleStream samples = Must(table.Samples(5, {.draw = draw, .out = out}));
    for (int i = 0; i < 8; ++i) {
      ASSERT_EQ(Must(samples.Next(kPatient)).value().data(0), out.data(0));
      ASSERT_TRUE(OnHost(out) == Fingerprint(Must(twin.Sample(5, {draw})))) << i;
    }
  }
};

TEST_P(FixedBuffers, HoldThePlainSamplesBytesForEveryDTypeCastAndKind) {
  Random random(1);
  const Batch frames =
      WithEveryDType(StackedEnvs(StackedEnvs::Kind::kPadsWithZeros, 2, 4, 5).Step(40), random);
  int tables = 0;
  for (const std::string options : {"", "sampler: 'prioritized'", "sampler: 'without_replacement'",
                                    R"(frame_stack: 4 sampler: 'prioritized'
           transforms {dtype_cast {column: 'observation' dtype: 'float16' scale: 0.001}}
           transforms {dtype_cast {column: 'next/reward' dtype: 'bfloat16'}}
           transforms {dtype_cast {column: 'sample/weight' dtype: 'float64'}})"}) {
    for (const char* draw :
         {"", "n_step: 3 gamma: 0.9", "slice_len: 3", "slice_len: 3 pad: true burn_in: 1",
          "slice_len: 2 n_step: 2 gamma: 1", "columns: 'observation' columns: 'bool'"}) {
      for (const Device where : {device, Device()}) {
        SCOPED_TRACE(fmt::format("{}; {}; on {}", options, draw, where.Name()));
        const std::string name = std::to_string(tables++);
        const std::string common = "capacity: 100 seed: 5 " + options;
        const Table table =
            cluster.AddTable(fmt::format("device: '{}' {}", where.Name(), common), name);
        const Table twin = cluster.AddTable(common, name + " twin");
        for (const Table& each : {table, twin}) Must(each.Extend(frames));
        ExpectTheTwinsSamples(table, twin, Proto<DrawOptions>(draw));
        for (const Table& each : {table, twin}) Must(cluster.client().DeleteTable(each.name()));
      }
    }
  }
}

TEST_P(FixedBuffers, GetEachFrameOfAQueueOnceByEitherTransport) {
  AddThere("capacity: 100 sampler: 'fifo' max_times_sampled: 1");
  for (const TransportChoice transport : {TransportChoice::kShared, TransportChoice::kGrpc}) {
    const Table table = Must(cluster.Connect(transport).GetTable("replay"));
    Must(table.Extend(NumberedRows(0, {100})));
    const Batch out = Must(table.EmptyBatch(10, {.device = device.Name()}));
    Must(table.Sample(10, {.out = out}));
    EXPECT_EQ(Integers(Must(out.To(Device())), "id"), Range(0, 10));
    SampleStream samples = Must(table.Samples(10, {.prefetch = 3, .out = out}));
    for (int64_t first = 10; first < 100; first += 10) {
      Must(samples.Next(kPatient));
      EXPECT_EQ(Integers(Must(out.To(Device())), "id"), Range(first, 10));
    }
  }
}

TEST_P(FixedBuffers, BeginAsZerosThatWaitOnlyForTheColumns) {
  const Table table = AddThere("capacity: 100 min_size: 50");
  EXPECT_TRUE(
      Fails(table.EmptyBatch(3, {.wait = {0}}), StatusCode::kDeadlineExceeded, "its first write"));
  Must(table.Add(NumberedRows(7, {})));
  const Batch empty = Must(Must(table.EmptyBatch(3, {.device = device.Name()})).To(Device()));
  EXPECT_THAT(Integers(empty, column::kKey), ElementsAre(-1, -1, -1));
  EXPECT_EQ(Reals(empty, "wide"), std::vector<double>(18));
  EXPECT_EQ(Must(table.GetStatus()).sampled(), 0);
}

TEST_P(FixedBuffers, ThatDoNotFitAreRefusedByNameBeforeAnythingIsDrawn) {
  const Table table = AddThere("capacity: 100 max_times_sampled: 1");
  Must(table.Extend(NumberedSteps(0, 100), {.writer = "env"}));
  const Batch right = Must(table.EmptyBatch(4, {.device = device.Name()}));
  const auto with_wide = [&](const Column& wide) {
    const Batch other = Must(Batch::Allocate(Must(Schema::Create({wide})), {4}, {device}));
    return Must(right.Select([](const Column& c) { return c.name != "wide"; }).With(other));
  };
  const std::vector<std::pair<Batch, std::string>> wrong = {
      {Must(table.EmptyBatch(5, {.device = device.Name()})), "the shape [4], but out has [5]"},
      {with_wide({"wide", DType::kFloat64, {6}}), "float64[6]"},
      {with_wide({"wide", DType::kFloat32, {7}}), "float32[7]"},
      {with_wide({"other", DType::kFloat32, {6}}), "\"wide\""},
      {right.Select([](const Column& c) { return c.name != column::kKey; }), "sample/key"}};
  for (const auto& [out, text] : wrong) {
    EXPECT_TRUE(IsInvalid(table.Sample(4, {.out = out}), text));
    for (const int64_t prefetch : {0, 2}) {
      StatusOr<SampleStream> samples = table.Samples(4, {.prefetch = prefetch, .out = out});
      EXPECT_TRUE(IsInvalid(samples.ok() ? samples->Next().status() : samples.status(), text));
    }
  }
  EXPECT_TRUE(IsInvalid(table.Sample(4, {.device = "cpu:5", .out = right}),
                        "the device is cpu:5, but out is on " + device.Name()));
  const Table plain = AddThere("capacity: 9", "plain");
  EXPECT_TRUE(IsInvalid(plain.SampleEpisodes(4, {.out = right}), "no fixed shape"));
  EXPECT_TRUE(IsInvalid(plain.EmptyBatch(4, {Proto<DrawOptions>("episodes: true")}), "no fixed"));
  EXPECT_EQ(Must(table.GetStatus()).sampled(), 0);
  EXPECT_EQ(Must(table.Size()), 100);
}

TEST_P(FixedBuffers, AndPlainBatchesOutlastTheirTableAndTheDaemon) {
  const Table table = AddThere("capacity: 100 sampler: 'fifo' max_times_sampled: 1");
  Must(table.Extend(NumberedRows(0, {100})));
  const Batch plain = Must(table.Sample(10, {.device = device.Name()}));
  const Batch out = Must(table.EmptyBatch(10, {.device = device.Name()}));
  // Nothing waits for this copy until the daemon has gone.
  Must(table.Sample(10, {.out = out}));
  Must(cluster.client().DeleteTable("replay"));
  EXPECT_TRUE(Fails(table.Sample(10, {.out = out}), StatusCode::kNotFound, "replay"));
  cluster.daemon().process().Signal(SIGKILL);
  cluster.AwaitExit();
  EXPECT_EQ(table.Sample(10, {.out = out}).status().code(), StatusCode::kUnavailable);
  for (const auto& [batch, first] : {std::pair(plain, 0), std::pair(out, 10)}) {
    const Batch on_host = Must(batch.To(Device()));
    EXPECT_EQ(Integers(on_host, "id"), Range(first, 10));
    EXPECT_TRUE(AreNumberedRows(on_host));
  }
}

INSTANTIATE_TEST_SUITE_P(Transports, FixedBuffers, kEveryDevice, DeviceTestName);

}  // namespace
}  // namespace forebay
