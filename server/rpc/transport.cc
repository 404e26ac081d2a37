#include "server/rpc/transport.h"

#include <grpcpp/alarm.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/codegen/service_type.h>

#include <set>
#include <thread>

#include "core/device/device.h"
#include "core/mutex.h"
#include "forebay/v1/service.pb.h"
#include "server/rpc/grpc_call.h"

namespace forebay::server {
namespace {

const google::protobuf::ServiceDescriptor& ForebayService() {
  return *v1::Empty::descriptor()->file()->FindServiceByName("Forebay");
}

// Registers the methods as generated code would, so that reflection lists them.
class RawService final : public grpc::Service {
 public:
  RawService() {
    const google::protobuf::ServiceDescriptor& service = ForebayService();
    for (int i = 0; i < service.method_count(); ++i) {
      paths_.push_back(fmt::format("/{}/{}", std::string(service.full_name()),
                                   std::string(service.method(i)->name())));
      AddMethod(new grpc::internal::RpcServiceMethod(
          paths_.back().c_str(), grpc::internal::RpcMethod::BIDI_STREAMING, nullptr));
      MarkMethodRaw(i);
    }
  }

  void Await(GrpcCall& call, grpc::ServerCompletionQueue* queue) {
    RequestAsyncBidiStreaming(call.method().index(), &call.context(), &call.stream(), queue, queue,
                              &call.arrival_tag());
  }

 private:
  std::deque<std::string> paths_;
};

class GrpcTransport final : public Transport {
 public:
  GrpcTransport(Handlers handlers, Scheduler& scheduler, Observer observer)
      : handlers_(std::move(handlers)), scheduler_(scheduler), observer_(std::move(observer)) {}

  Status Listen(const std::string& address, int threads) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    for (const auto& [key, value] : kTransportArguments) builder.AddChannelArgument(key, value);
    builder.SetMaxReceiveMessageSize(std::numeric_limits<int>::max());
    // Otherwise a second daemon would share the port, and get half of the connections.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    int port = 0;
    builder.AddListeningPort(address, grpc::InsecureServerCredentials(), &port);
    builder.RegisterService(&service_);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return Error(StatusCode::kUnavailable, "cannot listen on {}", address);
    address_ = fmt::format("{}:{}", address.substr(0, address.rfind(':')), port);
    server_->GetHealthCheckService()->SetServingStatus(std::string(ForebayService().full_name()),
                                                       true);
    {
      MutexLock lock(mutex_);
      for (int i = 0; i < ForebayService().method_count(); ++i)
        AwaitCall(*ForebayService().method(i));
    }
    for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { Serve(); });
    return OkStatus();
  }

  ~GrpcTransport() override {
    if (server_ != nullptr) {
      server_->GetHealthCheckService()->Shutdown();
      const Status fatal = FatalGpuError();
      const Status why = Error(StatusCode::kUnavailable, "the daemon is shutting down{}",
                               fatal.ok() ? "" : " after a fatal CUDA error: " + MessageOf(fatal));
      Step([&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
        stopping_ = true;
        for (const auto& [key, call] : calls_) call->Finish(why);
      });
      // gRPC waits out the whole deadline for any client that is connected and idle.
      server_->Shutdown(ToGrpcDeadline(Clock::now() + std::chrono::milliseconds(50)));
      // Nothing may be started on a queue that has been shut down.
      MutexLock lock(mutex_);
      while (!calls_.empty()) mutex_.Wait();
    }
    if (queue_ != nullptr) queue_->Shutdown();
    for (std::thread& thread : threads_) thread.join();
    if (queue_ != nullptr && threads_.empty()) Serve();
  }

  std::string address() const override { return address_; }

  void Describe(v1::ConnectionStatus& status) const override ABSL_NO_THREAD_SAFETY_ANALYSIS {
    status.set_calls(std::ssize(calls_) - ForebayService().method_count());
  }

  // The threads that wait on the queue must learn of a timer that the change has set.
  void Run(const std::function<void()>& change) override {
    Time before;
    const Time after = Step([&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
      before = scheduler_.NextDeadline();
      change();
    });
    MutexLock lock(mutex_);
    if (after >= before || stopping_ || std::exchange(waking_, true)) return;
    wake_.Set(queue_.get(), gpr_inf_past(GPR_CLOCK_MONOTONIC), &wake_);
  }

  void Inspect(const std::function<void()>& read) override {
    MutexLock lock(mutex_);
    scheduler_.SetTime(Clock::now());
    read();
  }

 private:
  // Whichever thread sets a timer goes back to the queue with that deadline.
  void Serve() {
    for (Time deadline = kNever;;) {
      void* raw_tag = nullptr;
      bool ok = false;
      const auto result = queue_->AsyncNext(&raw_tag, &ok, ToGrpcDeadline(deadline));
      if (result == grpc::CompletionQueue::SHUTDOWN) return;
      if (result == grpc::CompletionQueue::TIMEOUT) {
        deadline = Step([] {});
        continue;
      }
      if (raw_tag == &wake_) {
        deadline = Step([this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { waking_ = false; });
        continue;
      }
      const GrpcCall::Tag tag = *static_cast<GrpcCall::Tag*>(raw_tag);
      // Held until the lock is free again, so that a large message is freed outside it.
      const std::shared_ptr<const Message> request =
          tag.event == GrpcCall::Event::kRead && ok ? tag.call->ParseRequest() : nullptr;
      deadline = Step([&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
        if (tag.event == GrpcCall::Event::kArrived) return OnArrival(*tag.call, ok);
        tag.call->OnEvent(tag.event, ok, request);
      });
    }
  }

  // Applies one event and all that follows from it, then starts the reads and writes that result.
  // Returns when the next task is due.
  template <typename Apply>
  Time Step(Apply apply) ABSL_LOCKS_EXCLUDED(mutex_) {
    std::vector<GrpcCall::Operation> operations;
    Time deadline;
    {
      MutexLock lock(mutex_);
      scheduler_.SetTime(Clock::now());
      apply();
      // A handler's end can wake tasks, and a task can end a call.
      do {
        while (!touched_.empty()) Visit(*touched_.extract(touched_.begin()).value(), operations);
        scheduler_.RunDue();
      } while (!touched_.empty());
      deadline = scheduler_.NextDeadline();
    }
    for (const GrpcCall::Operation& operation : operations) operation();
    return deadline;
  }

  void AwaitCall(const google::protobuf::MethodDescriptor& method)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    auto call = std::make_shared<GrpcCall>(
        method, [this](GrpcCall& touched)
                    ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { touched_.insert(&touched); });
    calls_[call.get()] = call;
    service_.Await(*call, queue_.get());
  }

  void OnArrival(GrpcCall& call, bool ok) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!ok) return Forget(call);
    if (!stopping_) AwaitCall(call.method());
    call.OnArrived(handlers_.at(std::string(call.method().name()))(call), scheduler_.now());
  }

  void Visit(GrpcCall& call, std::vector<GrpcCall::Operation>& operations)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    call.TakeOperations(operations);
    if (!call.arrived() || !call.over()) return;
    const bool unary = !call.method().client_streaming() && !call.method().server_streaming();
    observer_(std::string(call.method().name()), call.code(),
              unary ? std::optional(scheduler_.now() - call.arrival()) : std::nullopt);
    Forget(call);
  }

  void Forget(GrpcCall& call) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    touched_.erase(&call);
    calls_.erase(&call);
    if (calls_.empty()) mutex_.Notify();
  }

  const Handlers handlers_;
  RawService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  std::string address_;
  grpc::Alarm wake_;
  std::vector<std::thread> threads_;

  Mutex mutex_;
  Scheduler& scheduler_ ABSL_GUARDED_BY(mutex_);
  const Observer observer_;
  // Those in progress, and one for each method that waits for its next caller.
  std::map<GrpcCall*, std::shared_ptr<GrpcCall>> calls_ ABSL_GUARDED_BY(mutex_);
  std::set<GrpcCall*> touched_ ABSL_GUARDED_BY(mutex_);
  bool waking_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

Status Transport::Check(const v1::ServerOptions& /*options*/) { return OkStatus(); }

StatusOr<std::unique_ptr<Transport>> Transport::Start(const v1::ServerOptions& options,
                                                      Handlers handlers, Scheduler& scheduler,
                                                      Observer observer) {
  auto transport =
      std::make_unique<GrpcTransport>(std::move(handlers), scheduler, std::move(observer));
  FOREBAY_TRY(transport->Listen(options.listen(), options.io_threads()));
  return {std::move(transport)};
}

}  // namespace forebay::server
