#pragma once

#include <cstring>
#include <future>

#include "core/wire/codec.h"
#include "server/checkpoint/checkpointer.h"
#include "server/rpc/handlers/handlers.h"
#include "server/rpc/mailbox_server.h"
#include "tests/support/loopback.h"
#include "tests/support/testing.h"

namespace forebay::server {

struct ThreadedOptions {
  int64_t max_calls = 200;
  int64_t memory_limit = int64_t{1} << 30;
  int io_threads = 3;
  int copy_threads = 3;
};

// The daemon's threads, domains, handlers and checkpoints, without gRPC.
class ThreadedDaemon {
 public:
  explicit ThreadedDaemon(const TempFolder& folder, ThreadedOptions given = {})
      : runtime_(given.copy_threads),
        catalog_(runtime_, {.memory = given.memory_limit, .shared_memory = 64 << 20}),
        executor_(given.max_calls,
                  [this](const std::string& method, StatusCode code, std::optional<Duration>) {
                    MutexLock lock(mutex_);
                    ++ended_[{method, code}];
                  }) {
    auto options = Proto<v1::ServerOptions>("checkpoint_buffer: 1048576");
    options.set_state_dir(folder.Path(""));
    checkpointer_ = Must(Checkpointer::Open(options, catalog_));
    Must(checkpointer_->BeginRun());
    const auto describe = [this](v1::ServerStatus& status, bool brief) {
      brief ? catalog_.DescribeServices(status) : catalog_.Describe(status);
    };
    Handlers handlers = AllHandlers(catalog_, checkpointer_.get(), describe);
    handlers["OpenMailbox"] =
        MailboxMethod(handlers, executor_, catalog_.leases(), runtime_, INT32_MAX);
    transport_.emplace(runtime_, executor_, std::move(handlers), given.io_threads);
    checkpointer_->StartThread();
  }
  ~ThreadedDaemon() {
    checkpointer_->StopThread();
    transport_.reset();
    runtime_.Stop();
  }

  // A call that a test holds must not outlive the daemon, but may outlive this.
  void EndTransport() { transport_.reset(); }

  Catalog& catalog() { return catalog_; }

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

  void CreateTable(const std::string& options, const std::string& name = "t") {
    Ask<v1::TableStatus>("CreateTable", Proto<v1::CreateTableRequest>(fmt::format(
                                            "table: '{}' options {{{}}}", name, options)));
  }

  static v1::ExtendRequest WriteOf(const Batch& rows, const std::string& table = "t") {
    v1::ExtendRequest request;
    request.set_table(table);
    EncodeBatch(rows, *request.mutable_batch());
    return request;
  }

  void Write(int64_t first, int64_t rows, const std::string& table = "t") {
    EXPECT_EQ(
        Ask<v1::ExtendResponse>("Extend", WriteOf(NumberedRows(first, {rows}), table)).count(),
        rows);
  }

  // As a scrape reads it.
  v1::ServerStatus Describe() {
    v1::ServerStatus status;
    catalog_.Describe(status);
    status.mutable_connections()->set_calls(executor_.calls());
    return status;
  }

  // Once all calls have ended: how many of that method did so with that code.
  int Ended(const std::string& method, StatusCode code) {
    executor_.AwaitIdle();
    MutexLock lock(mutex_);
    return ended_[{method, code}];
  }

 private:
  ThreadedRuntime runtime_;
  Catalog catalog_;
  std::unique_ptr<Checkpointer> checkpointer_;
  Mutex mutex_;
  std::map<std::pair<std::string, StatusCode>, int> ended_ ABSL_GUARDED_BY(mutex_);
  Executor executor_;
  std::optional<LoopbackTransport> transport_;
};

inline v1::SampleRequest SampleOfTable(int64_t rows, const std::string& table = "t") {
  return Proto<v1::SampleRequest>(fmt::format("table: '{}' batch_size: {}", table, rows));
}

// Rows of 16 KiB, so that a few dozen go to the copy threads. Each value is the row's number.
inline Batch WideRows(int64_t first, int64_t rows) {
  constexpr int64_t kWidth = 2048;
  Ints values;
  for (int64_t row = first; row < first + rows; ++row) values.insert(values.end(), kWidth, row);
  return Must(Batch::FromArrays({rows}, {Array::Of("wide", values, {kWidth})}));
}

// The numbers of such rows, or -1 for one that is torn.
inline Ints NumbersOfWideRows(const v1::Batch& message) {
  const Batch batch = Must(DecodeBatch(message, nullptr));
  const size_t column = batch.schema().Find("wide").value();
  const int64_t bytes = batch.schema()[column].bytes();
  Ints numbers(batch.rows());
  for (int64_t row = 0; row < batch.rows(); ++row) {
    const std::byte* const first = batch.data(column) + row * bytes;
    std::memcpy(&numbers[row], first, sizeof(int64_t));
    if (std::memcmp(first, first + sizeof(int64_t), bytes - sizeof(int64_t)) != 0)
      numbers[row] = -1;
  }
  return numbers;
}

// Each task has a thread. An exception in any fails the test.
inline void RunSideBySide(const std::vector<std::function<void()>>& tasks) {
  std::vector<std::future<void>> running;
  running.reserve(tasks.size());
  for (const auto& task : tasks) running.push_back(std::async(std::launch::async, task));
  for (std::future<void>& task : running) task.get();
}

}  // namespace forebay::server
