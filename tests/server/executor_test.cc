#include <filesystem>

#include "core/util/random.h"
#include "core/wire/codec.h"
#include "tests/support/threaded_daemon.h"

namespace forebay::server {
namespace {

TEST(Executor, NoRowIsTornOrLostAmongWritesSamplesCheckpointsAndCancellations) {
  constexpr int64_t kWrites = 100;
  constexpr int64_t kRows = 400;
  const TempFolder folder;
  std::optional<ThreadedDaemon> daemon(std::in_place, folder);
  daemon->CreateTable("capacity: 2000");
  const auto write = [&](int64_t first) {
    for (int64_t i = 0; i < kWrites; ++i) daemon->Write(first + i * kRows, kRows);
  };
  const auto sample = [&] {
    for (int i = 0; i < 50; ++i) {
      const auto message = daemon->Ask<v1::Batch>("Sample", SampleOfTable(kRows));
      EXPECT_TRUE(AreNumberedRows(Must(DecodeBatch(message, nullptr))));
    }
  };
  const auto stream_and_cancel = [&] {
    Random random(1);
    for (int i = 0; i < 100; ++i) {
      const auto call = daemon->Open(
          "StreamSamples", Proto<v1::StreamSamplesRequest>("sample {table: 't' batch_size: 400}"));
      if (v1::StreamSamplesResponse response; random.Bits() % 2 == 0) {
        EXPECT_TRUE(call->Read(response));
        for (const v1::Batch& batch : response.batches())
          EXPECT_TRUE(AreNumberedRows(Must(DecodeBatch(batch, nullptr))));
      }
      call->Cancel();
      daemon->Open("Sample", SampleOfTable(kRows))->Cancel();
    }
  };
  const auto checkpoint = [&] {
    // Waits for the first write, after which only checkpoints change the folder.
    daemon->Ask<v1::Batch>("Sample", SampleOfTable(1));
    for (int i = 0; i < 5; ++i) {
      daemon->Ask<v1::CheckpointResponse>("Checkpoint", v1::CheckpointRequest());
      const TempFolder copy;
      std::filesystem::copy(folder.Path(""), copy.Path(""));
      ThreadedDaemon restored(copy);
      const int64_t inserted = restored.Describe().tables(0).inserted();
      EXPECT_EQ(inserted % kRows, 0);
      EXPECT_LE(inserted, daemon->Describe().tables(0).inserted());
      const auto message = restored.Ask<v1::Batch>("Sample", SampleOfTable(4000));
      EXPECT_TRUE(AreNumberedRows(Must(DecodeBatch(message, nullptr))));
    }
  };
  RunSideBySide({std::bind_front(write, 0), std::bind_front(write, kWrites * kRows), sample, sample,
                 stream_and_cancel, checkpoint});
  daemon->Ask<v1::CheckpointResponse>("Checkpoint", v1::CheckpointRequest());
  EXPECT_EQ(daemon->Ended("Extend", StatusCode::kOk), 2 * kWrites);
  EXPECT_EQ(daemon->Describe().connections().calls(), 0);

  daemon.emplace(folder);
  EXPECT_EQ(daemon->Describe().tables(0).inserted(), 2 * kWrites * kRows);
}

TEST(Executor, OneWriteAnswersMoreCallsThanOneThreadTakesOn) {
  const TempFolder folder;
  ThreadedDaemon daemon(folder);
  daemon.CreateTable("capacity: 10");
  std::vector<std::shared_ptr<LoopbackCall>> calls(50);
  for (auto& call : calls) call = daemon.Open("Sample", SampleOfTable(1));
  WaitUntil([&] { return daemon.Describe().tables(0).waiting_samplers() == 50; });
  daemon.Write(0, 1);
  for (const auto& call : calls) EXPECT_TRUE(call->Await().ok());
}

TEST(Executor, ACancelledCallFreesItsPlaceAmongMaxCalls) {
  const TempFolder folder;
  ThreadedDaemon daemon(folder, {.max_calls = 1});
  daemon.CreateTable("capacity: 10");
  EXPECT_EQ(daemon.Ended("CreateTable", StatusCode::kOk), 1);
  const std::shared_ptr<LoopbackCall> waiting = daemon.Open("Sample", SampleOfTable(1));
  WaitUntil([&] { return daemon.Describe().tables(0).waiting_samplers() == 1; });
  EXPECT_TRUE(Fails(daemon.Open("GetStatus", v1::GetStatusRequest())->Await(),
                    StatusCode::kResourceExhausted, "max_calls is 1"));
  waiting->Cancel();
  EXPECT_EQ(daemon.Ended("Sample", StatusCode::kCancelled), 1);
  EXPECT_EQ(daemon.Ended("GetStatus", StatusCode::kResourceExhausted), 1);
  daemon.Write(0, 1);
}

TEST(Executor, ATimerEndsAWaitAndSoDoesTheTransportsEnd) {
  const TempFolder folder;
  ThreadedDaemon daemon(folder);
  daemon.CreateTable("capacity: 10");
  v1::SampleRequest request = SampleOfTable(1);
  const std::shared_ptr<LoopbackCall> patient = daemon.Open("Sample", request);
  request.set_timeout(0.001);
  EXPECT_TRUE(
      Fails(daemon.Open("Sample", request)->Await(), StatusCode::kDeadlineExceeded, "timed out"));
  daemon.EndTransport();
  EXPECT_TRUE(Fails(patient->Await(), StatusCode::kUnavailable, "shutting down"));
}

TEST(DurationHistogram, CountsADurationUnderTheFirstBoundThatItDoesNotPass) {
  DurationHistogram histogram;
  for (const double seconds : {0.0, 0.002, 0.5, 1.0, 60.0}) histogram.Add(FromSeconds(seconds));
  v1::Histogram described;
  histogram.Describe(described);
  EXPECT_THAT(described.upper_bounds(), ElementsAre(1e-5, 1e-4, 1e-3, 0.01, 0.1, 1, 10));
  EXPECT_THAT(described.counts(), ElementsAre(1, 0, 0, 1, 0, 2, 0, 1));
  EXPECT_NEAR(described.sum(), 61.502, 1e-6);
}

}  // namespace
}  // namespace forebay::server
