#include "server/rpc/executor.h"

namespace forebay::server {

void Executor::Locked(absl::FunctionRef<void()> work) {
  const Time asked = Clock::now();
  MutexLock lock(mutex_);
  const Time got = Clock::now();
  scheduler_.SetTime(got);
  work();
  lock_wait_.Add(got - asked);
  lock_hold_.Add(Clock::now() - got);
}

Time Executor::Step(absl::FunctionRef<void()> apply, Backlog* backlog) {
  std::vector<ServerCall::Operation> operations;
  Time deadline;
  Locked([&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    apply();
    // A handler's end can wake tasks, and a task can end a call.
    do {
      while (!touched_.empty()) Visit(*touched_.extract(touched_.begin()).value(), operations);
      scheduler_.RunDue();
    } while (!touched_.empty());
    deadline = scheduler_.NextDeadline();
  });
  constexpr size_t kMostAtOnce = 16;
  for (size_t i = 0; i < operations.size(); ++i) {
    if (backlog != nullptr && i >= kMostAtOnce) {
      backlog->push_back(std::move(operations[i]));
    } else {
      operations[i]();
    }
  }
  return deadline;
}

void Executor::Inspect(absl::FunctionRef<void()> read) { Locked(read); }

void Executor::AwaitIdle() {
  MutexLock lock(mutex_);
  while (!calls_.empty()) mutex_.Wait();
}

void Executor::Add(const std::shared_ptr<ServerCall>& call) {
  call->touched_ = [this, touched = call.get()]()
                       ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { touched_.insert(touched); };
  calls_[call.get()] = {call};
}

void Executor::Begin(ServerCall& call, Status allowed,
                     absl::FunctionRef<std::unique_ptr<Handler>()> make_handler) {
  if (allowed.ok() && admitted_ >= max_calls_) {
    allowed = Error(StatusCode::kResourceExhausted,
                    "the daemon has {} calls in progress, and max_calls is {}; end some streams "
                    "or raise the limit",
                    admitted_, max_calls_);
  }
  Entry& entry = calls_.at(&call);
  entry.observed = true;
  entry.admitted = allowed.ok();
  admitted_ += entry.admitted ? 1 : 0;
  call.OnArrived(entry.admitted ? make_handler() : nullptr, scheduler_.now());
  if (!entry.admitted) call.Finish(allowed);
}

void Executor::BeginUncounted(ServerCall& call, std::unique_ptr<Handler> handler) {
  call.OnArrived(std::move(handler), scheduler_.now());
}

void Executor::Visit(ServerCall& call, std::vector<ServerCall::Operation>& operations) {
  call.TakeOperations(operations);
  if (!call.over()) return;
  const Entry& entry = calls_.at(&call);
  admitted_ -= entry.admitted ? 1 : 0;
  if (entry.observed) {
    const bool unary = !call.method().client_streaming() && !call.method().server_streaming();
    observer_(std::string(call.method().name()),
              call.status_ ? call.status_->code() : StatusCode::kCancelled,
              unary ? std::optional(scheduler_.now() - *call.arrival_) : std::nullopt);
  }
  Remove(call);
}

void Executor::Remove(ServerCall& call) {
  touched_.erase(&call);
  calls_.erase(&call);
  if (calls_.empty()) mutex_.Notify();
}

void Executor::FinishAll(const Status& why) {
  for (const auto& [call, entry] : calls_) call->Finish(why);
}

void Executor::Describe(v1::ServerStatus& status) const {
  status.mutable_connections()->set_calls(admitted_);
  lock_wait_.Describe(*status.mutable_lock_wait());
  lock_hold_.Describe(*status.mutable_lock_hold());
}

}  // namespace forebay::server
