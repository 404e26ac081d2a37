#include "server/rpc/executor.h"

#include <filesystem>
#include <future>

#include "core/util/random.h"
#include "core/wire/codec.h"
#include "server/checkpoint/checkpointer.h"
#include "server/rpc/handlers/handlers.h"
#include "tests/support/loopback.h"
#include "tests/support/testing.h"

namespace forebay::server {
namespace {

// The daemon's threads, handlers and checkpoints, without gRPC.
class ThreadedDaemon {
 public:
  explicit ThreadedDaemon(const TempFolder& folder, int64_t max_calls = 100)
      : executor_(scheduler_, max_calls,
                  [this](const std::string& method, StatusCode code, std::optional<Duration>) {
                    ++ended_[{method, code}];
                  }) {
    auto options = Proto<v1::ServerOptions>("checkpoint_buffer: 1048576");
    options.set_state_dir(folder.Path(""));
    checkpointer_ = Must(Checkpointer::Open(options, catalog_));
    Must(checkpointer_->BeginRun());
    const auto describe = [this](v1::ServerStatus& status)
                              ABSL_EXCLUSIVE_LOCKS_REQUIRED(executor_.mutex()) {
                                catalog_.Describe(status);
                                executor_.Describe(status);
                              };
    transport_.emplace(executor_, AllHandlers(catalog_, checkpointer_.get(), describe), 3);
    checkpointer_->StartThread(std::bind_front(&LoopbackTransport::Run, &*transport_));
  }
  ~ThreadedDaemon() { checkpointer_->StopThread(); }

  std::shared_ptr<LoopbackCall> Open(const std::string& method, const Message& request) {
    return transport_->Open(method, request);
  }

  template <typename Response>
  Response Ask(const std::string& method, const Message& request) {
    const std::shared_ptr<LoopbackCall> call = Open(method, request);
    Must(call->Await());
    Response response;
    EXPECT_TRUE(call->Read(response));
    return response;
  }

  void CreateTable(const std::string& options) {
    Ask<v1::TableStatus>("CreateTable",
                         Proto<v1::CreateTableRequest>("table: 't' options {" + options + "}"));
  }

  void Write(int64_t first, int64_t rows) {
    auto request = Proto<v1::ExtendRequest>("table: 't'");
    EncodeBatch(NumberedRows(first, {rows}), *request.mutable_batch());
    EXPECT_EQ(Ask<v1::ExtendResponse>("Extend", request).count(), rows);
  }

  // As a scrape reads it.
  v1::ServerStatus Describe() {
    v1::ServerStatus status;
    executor_.Inspect([&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(executor_.mutex()) {
      catalog_.Describe(status);
      executor_.Describe(status);
    });
    return status;
  }

  // Once all calls have ended: how many of that method did so with that code.
  int Ended(const std::string& method, StatusCode code) {
    executor_.AwaitIdle();
    return ended_[{method, code}];
  }

 private:
  Scheduler scheduler_;
  Catalog catalog_{scheduler_, {int64_t{1} << 30}};
  std::unique_ptr<Checkpointer> checkpointer_;
  std::map<std::pair<std::string, StatusCode>, int> ended_;
  Executor executor_;
  std::optional<LoopbackTransport> transport_;
};

v1::SampleRequest SampleOfTable(int64_t rows) {
  return Proto<v1::SampleRequest>(fmt::format("table: 't' batch_size: {}", rows));
}

// Each task has a thread. An exception in any fails the test.
void RunSideBySide(const std::vector<std::function<void()>>& tasks) {
  std::vector<std::future<void>> running;
  running.reserve(tasks.size());
  for (const auto& task : tasks) running.push_back(std::async(std::launch::async, task));
  for (std::future<void>& task : running) task.get();
}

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

TEST(Executor, OneWriteAnswersMoreCallsThanAStepStartsAtOnce) {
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
  ThreadedDaemon daemon(folder, /*max_calls=*/1);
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
  std::optional<ThreadedDaemon> daemon(std::in_place, folder);
  daemon->CreateTable("capacity: 10");
  v1::SampleRequest request = SampleOfTable(1);
  const std::shared_ptr<LoopbackCall> patient = daemon->Open("Sample", request);
  request.set_timeout(0.001);
  EXPECT_TRUE(
      Fails(daemon->Open("Sample", request)->Await(), StatusCode::kDeadlineExceeded, "timed out"));
  daemon.reset();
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
