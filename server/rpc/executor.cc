#include "server/rpc/executor.h"

#include <vector>

namespace forebay::server {

void Executor::Add(const std::shared_ptr<ServerCall>& call) {
  MutexLock lock(mutex_);
  calls_[call.get()] = call;
}

void Executor::Begin(ServerCall& call, StatusOr<const Method*> method) {
  const std::shared_ptr<ServerCall> kept = call.shared_from_this();
  if (method.ok()) {
    MutexLock lock(mutex_);
    if (admitted_ < max_calls_) {
      ++admitted_;
    } else {
      method = Error(StatusCode::kResourceExhausted,
                     "the daemon has {} calls in progress, and max_calls is {}; end some streams "
                     "or raise the limit",
                     admitted_, max_calls_);
    }
  }
  call.OnArrived(
      method, [this, &call, admitted = method.ok(), arrival = Clock::now()](StatusCode outcome) {
        const bool unary = !call.method().client_streaming() && !call.method().server_streaming();
        observer_(std::string(call.method().name()), outcome,
                  unary ? std::optional(Clock::now() - arrival) : std::nullopt);
        if (admitted) {
          MutexLock lock(mutex_);
          --admitted_;
        }
        Remove(call);
      });
}

void Executor::BeginUncounted(ServerCall& call, const Method& method) {
  const std::shared_ptr<ServerCall> kept = call.shared_from_this();
  call.OnArrived(&method, [this, &call](StatusCode /*outcome*/) { Remove(call); });
}

void Executor::Remove(ServerCall& call) {
  // Destroyed once the lock is free.
  const std::shared_ptr<ServerCall> kept = call.shared_from_this();
  MutexLock lock(mutex_);
  calls_.erase(&call);
  if (calls_.empty()) mutex_.Notify();
}

void Executor::FinishAll(const Status& why) {
  std::vector<std::shared_ptr<ServerCall>> calls;
  {
    MutexLock lock(mutex_);
    for (const auto& [address, call] : calls_) calls.push_back(call);
  }
  for (const std::shared_ptr<ServerCall>& call : calls) call->End(why);
}

void Executor::AwaitIdle() {
  MutexLock lock(mutex_);
  while (!calls_.empty()) mutex_.Wait();
}

int64_t Executor::calls() const {
  MutexLock lock(mutex_);
  return admitted_;
}

}  // namespace forebay::server
