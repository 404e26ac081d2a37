#include "server/rpc/transport/transport.h"

#include <grpcpp/alarm.h>
#include <grpcpp/impl/codegen/service_type.h>

#include <filesystem>
#include <thread>

#include "core/device/device.h"
#include "core/net/address.h"
#include "core/net/history.h"
#include "core/util/mutex.h"
#include "core/util/text.h"
#include "forebay/v1/service.pb.h"
#include "server/rpc/transport/connection_gate.h"
#include "server/rpc/transport/grpc_call.h"
#include "server/rpc/transport/health.h"
#include "server/rpc/transport/reflection.h"

namespace forebay::server {
namespace {

const google::protobuf::ServiceDescriptor& ForebayService() {
  return *v1::Empty::descriptor()->file()->FindServiceByName("Forebay");
}

// A client must not go on unawares with keys and handles from a state that is lost.
Status CheckHistory(grpc::ServerContext& context, const std::string& history) {
  const auto shown = context.client_metadata().find(kHistoryMetadata);
  if (shown == context.client_metadata().end()) return OkStatus();
  const std::string_view known(shown->second.data(), shown->second.size());
  if (known == history) return OkStatus();
  if (LineageOf(known) != LineageOf(history)) {
    return absl::FailedPreconditionError(
        "the daemon was restarted without the state that this client knew, so its keys would name "
        "other frames; connect again, and give the daemon a state_dir if it is to carry on");
  }
  context.AddTrailingMetadata(kHistoryMetadata, history);
  return absl::UnavailableError("it has gone back to a checkpoint; the call was not carried out");
}

// Registers a service's methods as generated code would.
class RawService final : public grpc::Service {
 public:
  explicit RawService(const google::protobuf::ServiceDescriptor& service) {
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
  GrpcTransport(v1::ServerOptions options, Access access, std::string history, Handlers handlers,
                Scheduler& scheduler, Executor::Observer observer)
      : options_(std::move(options)),
        access_(std::move(access)),
        history_(std::move(history)),
        handlers_(std::move(handlers)),
        executor_(scheduler, options_.max_calls(), std::move(observer)) {
    served_.insert(served_.end(), {&Health::Service(), &ForebayService()});
  }

  Status Listen() {
    grpc::ServerBuilder builder;
    for (const auto* service : served_)
      builder.RegisterService(&services_.try_emplace(service, *service).first->second);
    queue_ = builder.AddCompletionQueue();
    FOREBAY_TRY(gate_.Open(builder, server_));
    {
      MutexLock lock(executor_.mutex());
      for (const auto* service : served_) {
        for (int i = 0; i < service->method_count(); ++i) AwaitCall(*service->method(i));
      }
    }
    for (int i = 0; i < options_.io_threads(); ++i) threads_.emplace_back([this] { Serve(); });
    return OkStatus();
  }

  ~GrpcTransport() override {
    gate_.Close();
    if (server_ != nullptr) {
      const Status fatal = FatalGpuError();
      const Status why = Error(StatusCode::kUnavailable, "the daemon is shutting down{}",
                               fatal.ok() ? "" : " after a fatal CUDA error: " + MessageOf(fatal));
      executor_.Step([&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(executor_.mutex()) {
        stopping_ = true;
        health_.StopServing();
        executor_.FinishAll(why);
      });
      // gRPC waits out the whole deadline for any client that is connected and idle.
      server_->Shutdown(ToGrpcDeadline(Clock::now() + std::chrono::milliseconds(50)));
      // Nothing may be started on a queue that has been shut down.
      executor_.AwaitIdle();
    }
    if (queue_ != nullptr) queue_->Shutdown();
    for (std::thread& thread : threads_) thread.join();
    if (queue_ != nullptr && threads_.empty()) Serve();
  }

  std::string address() const override { return gate_.address(); }

  void Describe(v1::ServerStatus& status) const override ABSL_NO_THREAD_SAFETY_ANALYSIS {
    gate_.Describe(*status.mutable_connections());
    executor_.Describe(status);
  }

  // The threads that wait on the queue must learn of a timer that the change has set.
  void Run(const std::function<void()>& change) override {
    Time before;
    const Time after = executor_.Step([&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(executor_.mutex()) {
      before = executor_.NextDeadline();
      change();
    });
    MutexLock lock(executor_.mutex());
    if (after >= before || stopping_ || std::exchange(waking_, true)) return;
    wake_.Set(queue_.get(), gpr_inf_past(GPR_CLOCK_MONOTONIC), &wake_);
  }

  void Inspect(const std::function<void()>& read) override { executor_.Inspect(read); }

 private:
  // Whichever thread sets a timer goes back to the queue with that deadline.
  void Serve() {
    // This thread starts one operation of the backlog between each two events.
    Executor::Backlog backlog;
    const auto step = [&](auto apply) { return executor_.Step(apply, &backlog); };
    for (Time deadline = kNever;;) {
      if (!backlog.empty()) {
        backlog.front()();
        backlog.pop_front();
        deadline = Clock::now();
      }
      void* raw_tag = nullptr;
      bool ok = false;
      const auto result = queue_->AsyncNext(&raw_tag, &ok, ToGrpcDeadline(deadline));
      if (result == grpc::CompletionQueue::SHUTDOWN) return;
      if (result == grpc::CompletionQueue::TIMEOUT) {
        deadline = step([] {});
        continue;
      }
      if (raw_tag == &wake_) {
        deadline =
            step([this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(executor_.mutex()) { waking_ = false; });
        continue;
      }
      const GrpcCall::Tag tag = *static_cast<GrpcCall::Tag*>(raw_tag);
      if (tag.event == GrpcCall::Event::kArrived) {
        GrpcCall& call = *tag.call;
        const Status allowed = ok ? Admit(call) : OkStatus();
        deadline = step([&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(executor_.mutex()) {
          ok ? OnArrival(call, allowed) : executor_.Remove(call);
        });
        continue;
      }
      // Held until the lock is free again, so that a large message is freed outside it.
      const GrpcCall::Request request = tag.event == GrpcCall::Event::kRead && ok
                                            ? tag.call->ParseRequest(options_.max_message_size())
                                            : GrpcCall::Request(nullptr);
      deadline = step([&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(executor_.mutex()) {
        tag.call->OnEvent(tag.event, ok, request);
      });
    }
  }

  static bool IsHealth(const GrpcCall& call) {
    return call.method().service() == &Health::Service();
  }

  Status Admit(GrpcCall& call) const {
    if (IsHealth(call)) return OkStatus();
    FOREBAY_TRY(access_.Admit(call.context(), std::string(call.method().full_name())));
    return CheckHistory(call.context(), history_);
  }

  void AwaitCall(const google::protobuf::MethodDescriptor& method)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(executor_.mutex()) {
    const auto call = std::make_shared<GrpcCall>(method);
    executor_.Add(call);
    services_.at(method.service()).Await(*call, queue_.get());
  }

  void OnArrival(GrpcCall& call, const Status& allowed)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(executor_.mutex()) {
    const google::protobuf::MethodDescriptor& method = call.method();
    if (!stopping_) AwaitCall(method);
    if (IsHealth(call)) return executor_.BeginUncounted(call, health_.MakeHandler(call, method));
    executor_.Begin(call, allowed, [&] {
      return method.service() == &ForebayService() ? handlers_.at(std::string(method.name()))(call)
                                                   : MakeReflectionHandler(call, method, served_);
    });
  }

  const v1::ServerOptions options_;
  const Access access_;
  const std::string history_;
  const Handlers handlers_;
  Services served_ = ReflectionServices();
  std::map<const google::protobuf::ServiceDescriptor*, RawService> services_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  ConnectionGate gate_{options_, access_};
  grpc::Alarm wake_;
  std::vector<std::thread> threads_;

  // Besides the calls in progress, it has one for each method that waits for its next caller.
  Executor executor_;
  Health health_ ABSL_GUARDED_BY(executor_.mutex());
  bool waking_ ABSL_GUARDED_BY(executor_.mutex()) = false;
  bool stopping_ ABSL_GUARDED_BY(executor_.mutex()) = false;
};

}  // namespace

Status Transport::Check(const v1::ServerOptions& options) {
  if (const std::optional<std::string> path = SocketPathOf(options.listen())) {
    const std::filesystem::path folder = std::filesystem::path(*path).parent_path();
    std::error_code ignored;
    if (!folder.empty() && !std::filesystem::is_directory(folder, ignored)) {
      return Invalid("listen is {}, but there is no folder {}", Quote(options.listen()),
                     Quote(folder.string()));
    }
  }
  return Access::Load(options).status();
}

StatusOr<std::unique_ptr<Transport>> Transport::Start(const v1::ServerOptions& options,
                                                      std::string history, Handlers handlers,
                                                      Scheduler& scheduler,
                                                      Executor::Observer observer) {
  FOREBAY_ASSIGN(Access access, Access::Load(options));
  auto transport =
      std::make_unique<GrpcTransport>(options, std::move(access), std::move(history),
                                      std::move(handlers), scheduler, std::move(observer));
  FOREBAY_TRY(transport->Listen());
  return {std::move(transport)};
}

}  // namespace forebay::server
