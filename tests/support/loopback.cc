#include "tests/support/loopback.h"

#include <stdexcept>

#include "forebay/v1/service.pb.h"
#include "tests/support/splices.h"

namespace forebay::server {
namespace {

// A lost wake-up fails the test, and does not hang it.
void WaitForDaemon(Mutex& mutex) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
  if (!mutex.Wait(Clock::now() + std::chrono::minutes(1)))
    throw std::runtime_error("the call got no answer");
}

}  // namespace

LoopbackTransport::LoopbackTransport(Executor& executor, Handlers handlers, int threads)
    : executor_(executor), handlers_(std::move(handlers)) {
  for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { Serve(); });
}

LoopbackTransport::~LoopbackTransport() {
  executor_.Step([this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(executor_.mutex()) {
    executor_.FinishAll(absl::UnavailableError("the transport is shutting down"));
  });
  executor_.AwaitIdle();
  {
    MutexLock lock(mutex_);
    stopping_ = true;
    mutex_.Notify();
  }
  for (std::thread& thread : threads_) thread.join();
}

std::shared_ptr<LoopbackCall> LoopbackTransport::Open(const std::string& method,
                                                      const Message& request) {
  const auto* service = v1::Empty::descriptor()->file()->FindServiceByName("Forebay");
  auto call = std::make_shared<LoopbackCall>(*this, *service->FindMethodByName(method));
  executor_.Step([&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(executor_.mutex()) { executor_.Add(call); });
  call->Write(request);
  Post([this, call, method]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(executor_.mutex()) {
    executor_.Begin(*call, OkStatus(), [&] { return handlers_.at(method)(*call); });
  });
  return call;
}

void LoopbackTransport::Run(const std::function<void()>& change) {
  executor_.Step(change);
  // The change may have set a timer.
  Post([] {});
}

void LoopbackTransport::Post(std::function<void()> event) {
  MutexLock lock(mutex_);
  events_.push_back(std::move(event));
  mutex_.Notify();
}

void LoopbackTransport::Serve() {
  Executor::Backlog backlog;
  for (Time deadline = kNever;;) {
    if (!backlog.empty()) {
      backlog.front()();
      backlog.pop_front();
      deadline = Clock::now();
    }
    std::function<void()> event = [] {};
    {
      MutexLock lock(mutex_);
      while (events_.empty() && !stopping_ && mutex_.Wait(deadline)) {
      }
      if (stopping_) return;
      if (!events_.empty()) {
        event = std::move(events_.front());
        events_.pop_front();
      }
    }
    deadline = executor_.Step(event, &backlog);
  }
}

void LoopbackCall::Write(const Message& request) {
  std::shared_ptr<Message> copy(request.New());
  copy->CopyFrom(request);
  MutexLock lock(mutex_);
  requests_.push_back(std::move(copy));
  DeliverRequest();
}

bool LoopbackCall::Read(Message& response) {
  MutexLock lock(mutex_);
  while (responses_.empty() && !outcome_) WaitForDaemon(mutex_);
  if (responses_.empty()) return false;
  const bool parsed = response.ParseFromString(responses_.front());
  responses_.pop_front();
  return parsed;
}

Status LoopbackCall::Await() {
  MutexLock lock(mutex_);
  while (!outcome_) WaitForDaemon(mutex_);
  return *outcome_;
}

void LoopbackCall::Cancel() {
  MutexLock lock(mutex_);
  End(absl::CancelledError());
}

void LoopbackCall::StartRead() {
  MutexLock lock(mutex_);
  read_started_ = true;
  DeliverRequest();
}

void LoopbackCall::StartWrite(const Outgoing& outgoing, bool is_last) {
  std::string bytes = Joined(outgoing.zero_copy.Splice(*outgoing.message));
  MutexLock lock(mutex_);
  if (!outcome_) responses_.push_back(std::move(bytes));
  mutex_.Notify();
  Report(is_last ? Event::kFinished : Event::kWritten, !outcome_);
  if (is_last) End(OkStatus());
}

void LoopbackCall::StartFinish(const Status& status) {
  MutexLock lock(mutex_);
  Report(Event::kFinished, !outcome_);
  End(status);
}

void LoopbackCall::Report(Event event, bool ok, std::shared_ptr<const Message> request) {
  transport_.Post([self = shared_from_this(), event, ok, request = std::move(request)] {
    self->OnEvent(event, ok, request);
  });
}

void LoopbackCall::DeliverRequest() {
  if (!read_started_ || (requests_.empty() && !outcome_)) return;
  read_started_ = false;
  if (outcome_) return Report(Event::kRead, false);
  Report(Event::kRead, true, std::move(requests_.front()));
  requests_.pop_front();
}

void LoopbackCall::End(const Status& status) {
  if (outcome_) return;
  outcome_ = status;
  mutex_.Notify();
  DeliverRequest();
  Report(Event::kDone, true);
}

}  // namespace forebay::server
