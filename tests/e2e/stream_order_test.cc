// What only the simulator can show of a trainer's calls: their order on its stream.

#include "tests/support/same_host.h"
#include "tests/support/trainer_stream.h"

namespace forebay {
namespace {

class StreamOrder : public ::testing::Test {
 protected:
  const Cluster cluster{FOREBAY_SIM_PROGRAM};
  const TrainerStream trainer;
};

TEST_F(StreamOrder, EachQueuedUpdateReadsItsOwnSampleFromOut) {
  for (const char* device : {"cuda", "cpu"}) {
    for (const int64_t prefetch : {0, 4}) {
      const Table table =
          cluster.AddTable(fmt::format("capacity: 500 device: '{}'", device), device);
      Must(table.Extend(NumberedRows(Must(table.Size()), {250})));
      const Batch out = Must(table.EmptyBatch(16, {.device = "cuda"}));
      SampleStream samples = Must(table.Samples(16, {.prefetch = prefetch, .out = out}));
      std::vector<std::pair<Ints, Batch>> seen;
      for (int i = 0; i < 40; ++i) {
        i % 5 == 0 ? Must(table.Sample(16, {.out = out, .stream = trainer.handle()}))
                   : Must(samples.Next(kPatient, trainer.handle())).value();
        const std::span<const int64_t> keys = Must(out.Values<int64_t>(column::kKey));
        seen.emplace_back(NumbersOfKeys({keys.begin(), keys.end()}), RoomOnGpu(out));
        trainer.QueueCopy(out, seen.back().second);
      }
      trainer.Finish();
      for (const auto& [numbers, read] : seen) {
        const Batch on_host = Must(read.To(Device()));
        ASSERT_EQ(Integers(on_host, "id"), numbers) << device << " " << prefetch;
        ASSERT_TRUE(AreNumberedRows(on_host));
      }
    }
  }
}

TEST_F(StreamOrder, SoDoesOneOnAnotherStreamThatUsesOut) {
  const Table table =
      cluster.AddTable("capacity: 40 device: 'cuda' sampler: 'fifo' max_times_sampled: 1");
  Must(table.Extend(NumberedRows(0, {40})));
  const TrainerStream side;
  const Batch out = Must(table.EmptyBatch(4, {.device = "cuda"}));
  Must(out.UseOn(side.handle()));
  std::vector<Batch> seen;
  for (int i = 0; i < 10; ++i) {
    Must(table.Sample(4, {.out = out, .stream = trainer.handle()}));
    side.QueueCopy(out, seen.emplace_back(RoomOnGpu(out)));
    (i < 5 ? side : trainer).Finish();
  }
  side.Finish();
  for (int i = 0; i < 10; ++i)
    EXPECT_EQ(Integers(Must(seen[i].To(Device())), "id"), Range(4 * i, 4));
}

TEST_F(StreamOrder, AGpuThatIsBehindTimesCallsOutAndLosesNothing) {
  const Table table = cluster.AddTable("capacity: 99 sampler: 'fifo' max_times_sampled: 1");
  const Table other = cluster.AddTable("capacity: 1 sampler: 'prioritized'", "other");
  Must(table.Extend(NumberedRows(0, {99})));
  Must(other.Add(NumberedRows(0, {})));
  const Batch out = Must(table.EmptyBatch(1, {.device = "cuda"})), errors = PrioritiesOnGpu({1});
  const SampleOptions into = {.wait = {0}, .out = out, .stream = trainer.handle()};
  trainer.SetStalled(true);
  Must(other.SendPriorities(Must(other.Sample(1)), errors, trainer.handle()));
  for (int i = 0; i < 8; ++i) Must(table.Sample(1, into));
  EXPECT_TRUE(Fails(table.Sample(1, into), StatusCode::kDeadlineExceeded, "the GPU"));
  EXPECT_TRUE(Fails(other.Flush({0}), StatusCode::kDeadlineExceeded, "the GPU"));
  trainer.SetStalled(false);
  trainer.Finish();
  Must(other.Flush(kPatient));
  EXPECT_THAT(Integers(Must(Must(table.Sample(1, into)).To(Device())), "id"), ElementsAre(8));
}

TEST_F(StreamOrder, ATrainerRunsAheadOfAGpuThatDoesNothingAndIsToldWhenItMustWait) {
  for (const char* device : {"cuda", "cpu"}) {
    const Table table = cluster.AddTable(
        fmt::format("capacity: 99 sampler: 'prioritized' device: '{}'", device), device);
    const Batch step = Must(NumberedRows(0, {2}).To(FirstGpu())), errors = PrioritiesOnGpu({1, 2});
    Must(table.AddStep(step));
    const Batch out = Must(table.EmptyBatch(2, {.device = "cuda"}));
    const WriteOptions at_once = {.wait = {0}, .stream = trainer.handle()};
    trainer.SetStalled(true);
    // Any wait for the stream would run this.
    trainer.value() = -1;
    trainer.QueueRead(step);
    {
      SampleStream samples = Must(table.Samples(2, {.out = out}));
      for (int i = 0; i < 8; ++i) {
        Must(samples.Next(kPatient, trainer.handle()));
        Must(table.SendStep(AsForeign(step), {}, at_once));
        Must(table.SendPriorities(out, AsForeign(errors), trainer.handle(), {0}));
      }
    }
    const Table other = Must(cluster.client().GetTable(device));
    EXPECT_TRUE(Fails(other.AddStep(step, {}, at_once), StatusCode::kDeadlineExceeded, "the GPU"));
    Must(other.SendStep(step, {}, at_once));
    EXPECT_TRUE(Fails(other.Flush({0}), StatusCode::kDeadlineExceeded, "the GPU"));
    EXPECT_EQ(trainer.value(), -1) << device;
    trainer.SetStalled(false);
    Must(other.Flush(kPatient));
    EXPECT_EQ(Must(table.Size(kPatient)), 20);
  }
}

TEST_F(StreamOrder, NoWriteIsTakenBehindAFailureThatWaitsForItsIds) {
  const Table table = cluster.AddTable("capacity: 9 device: 'cuda'");
  Must(table.Add(NumberedRows(0, {})));
  const Batch ids = Must(Batch::FromArrays({2}, {Array::Of(column::kTrajId, Range(0, 2))}));
  const Batch wrong = Must(ids.To(FirstGpu()));
  const WriteOptions at_once = {.wait = {0}, .stream = trainer.handle()};
  // The first is refused only once the second, which the stream holds up, is queued behind it.
  const TrainerStream first;
  first.SetStalled(true);
  trainer.SetStalled(true);
  Must(table.SendFrames(AsForeign(wrong), {.stream = first.handle()}));
  EXPECT_TRUE(Fails(table.Flush({0}), StatusCode::kDeadlineExceeded, "the GPU"));
  Must(table.SendFrames(AsForeign(wrong), at_once));
  first.SetStalled(false);
  WaitUntil([&] { return !table.SendFrames(NumberedRows(0, {1}), at_once).ok(); });
  trainer.SetStalled(false);
  EXPECT_TRUE(IsInvalid(table.Flush(kPatient), "sent without waiting"));
  EXPECT_EQ(Must(table.Size()), 1);
}

TEST_F(StreamOrder, ACastOfOutIsNotOvertakenByTheNextSample) {
  const Table table =
      cluster.AddTable("capacity: 8 device: 'cuda' sampler: 'fifo' max_times_sampled: 1");
  Must(table.Extend(NumberedRows(0, {8})));
  const SampleOptions into = {.out = Must(table.EmptyBatch(4, {.device = "cuda"})),
                              .stream = trainer.handle()};
  const Batch first = Must(Must(table.Sample(4, into)).To(Device(), /*non_blocking=*/true));
  Must(table.Sample(4, into));
  trainer.Finish();
  EXPECT_EQ(Integers(first, "id"), Range(0, 4));
  EXPECT_EQ(NumbersOfKeys(Integers(first, column::kKey)), Range(0, 4));
}

TEST_F(StreamOrder, AWriteStoresWhatTheStreamHadWrittenAndNotWhatComesAfter) {
  for (const char* device : {"cuda", "cpu"}) {
    const Table table = cluster.AddTable(
        fmt::format("capacity: 300 device: '{}' sampler: 'fifo' max_times_sampled: 1", device),
        device);
    std::vector<Batch> steps;
    for (int64_t first = 0; first <= 300; first += 10)
      steps.push_back(Must(NumberedRows(first, {10}).To(FirstGpu())));
    const Batch reused = RoomOnGpu(steps[0]);
    trainer.QueueCopy(steps[0], reused);
    for (size_t i = 1; i < steps.size(); ++i) {
      const WriteOptions options = {.stream = trainer.handle()};
      Must(i % 10 == 0 ? table.AddStep(AsForeign(reused), {}, options).status()
                       : table.SendStep(AsForeign(reused), {}, options));
      trainer.QueueCopy(steps[i], reused);
      if (i % 3 == 0) trainer.Finish();
    }
    const Batch all = Must(table.Sample(300, {.wait = kPatient}));
    EXPECT_EQ(Integers(all, "id"), Range(0, 300)) << device;
    EXPECT_TRUE(AreNumberedRows(all));
  }
}

TEST_F(StreamOrder, PrioritiesAreWhatTheStreamHadWrittenAndKeepTheirOrder) {
  const Table table = cluster.AddTable("capacity: 3 sampler: 'prioritized' alpha: 1 eps: 0");
  const Ints keys = Must(table.Extend(NumberedRows(0, {3})));
  const Batch key_column =
      Must(Must(Batch::FromArrays({3}, {Array::Of("k", keys)})).To(FirstGpu()));
  const Batch only_first = PrioritiesOnGpu({1, 0, 0}), only_last = PrioritiesOnGpu({0, 0, 1});
  const Batch errors = RoomOnGpu(only_first);
  const auto send = [&](const Batch& values, const Batch& afterwards) {
    trainer.QueueCopy(values, errors);
    Must(table.SendPriorities(key_column, AsForeign(errors), trainer.handle()));
    trainer.QueueCopy(afterwards, errors);
    trainer.Finish();
  };
  const std::vector<double> only_middle = {0, 1, 0};
  Must(table.SendPriorities(keys, only_middle));
  send(only_first, only_last);
  EXPECT_THAT(Integers(Must(table.Sample(50)), "id"), Each(0));
  send(only_last, only_first);
  Must(table.SendPriorities(keys, only_middle));
  EXPECT_THAT(Integers(Must(table.Sample(50)), "id"), Each(1));

  send(PrioritiesOnGpu({5, -1, 5}), only_first);
  EXPECT_TRUE(IsInvalid(table.Flush(kPatient), "sent without waiting"));
  EXPECT_THAT(Integers(Must(table.Sample(50)), "id"), Each(1));
}

TEST_F(StreamOrder, AStreamThatCapturesAGraphIsRefusedAndNothingIsLost) {
  const Table table = cluster.AddTable("capacity: 8 device: 'cuda' sampler: 'prioritized'");
  const Batch rows = Must(NumberedRows(0, {2}).To(FirstGpu())), errors = PrioritiesOnGpu({1, 2});
  Must(table.Extend(rows));
  const Batch out = Must(table.EmptyBatch(2, {.device = "cuda"}));
  const int64_t unsafe = cuda_sim::GetCounts().calls_unsafe_in_capture;
  trainer.SetCapturing(true);
  for (const Status& status : {table.Sample(2, {.out = out, .stream = trainer.handle()}).status(),
                               table.SendFrames(rows, {.stream = trainer.handle()}),
                               table.SendPriorities(out, errors, trainer.handle())}) {
    EXPECT_TRUE(Fails(status, StatusCode::kFailedPrecondition, "capturing a CUDA graph"));
  }
  trainer.SetCapturing(false);
  EXPECT_EQ(cuda_sim::GetCounts().calls_unsafe_in_capture, unsafe);
  EXPECT_EQ(Must(table.GetStatus()).sampled(), 0);
  EXPECT_EQ(Must(table.Size()), 2);
}

}  // namespace
}  // namespace forebay
