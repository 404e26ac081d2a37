#pragma once

#include <deque>

#include "server/rpc/executor.h"
#include "server/runtime/io_threads.h"

// A transport with threads and no sockets, so that ThreadSanitizer sees all of the daemon's work.
namespace forebay::server {

class LoopbackCall;

// Its threads take events from one queue, in no fixed order, as gRPC's do.
class LoopbackTransport {
 public:
  LoopbackTransport(ThreadedRuntime& runtime, Executor& executor, Handlers handlers, int threads);
  // Ends every call with kUnavailable.
  ~LoopbackTransport();

  // A call of the Forebay service, with its first request.
  std::shared_ptr<LoopbackCall> Open(const std::string& method, const Message& request);
  // Has one of the threads handle `event`.
  void Post(std::function<void()> event);

 private:
  std::function<void()> NextEvent();

  ThreadedRuntime& runtime_;
  Executor& executor_;
  const Handlers handlers_;
  Mutex mutex_;
  std::deque<std::function<void()>> events_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<IoThreads> threads_;
};

// Both ends of one call. The client's methods are thread-safe.
class LoopbackCall final : public ServerCall {
 public:
  LoopbackCall(LoopbackTransport& transport, const google::protobuf::MethodDescriptor& method)
      : ServerCall(method), transport_(transport) {}

  void Write(const Message& request);
  // Blocks for the next response. False once the call has ended and none is left.
  bool Read(Message& response);
  // Blocks until the call has ended.
  Status Await();
  void Cancel();

 private:
  void StartRead() override;
  void StartWrite(const Answer& answer, bool is_last) override;
  void StartFinish(const Status& status) override;

  void Report(Event event, bool ok, std::shared_ptr<const Message> request = nullptr);
  void DeliverRequest() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void End(const Status& status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  LoopbackTransport& transport_;
  Mutex mutex_;
  std::deque<std::shared_ptr<const Message>> requests_ ABSL_GUARDED_BY(mutex_);
  std::deque<std::string> responses_ ABSL_GUARDED_BY(mutex_);
  bool read_started_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<Status> outcome_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace forebay::server
