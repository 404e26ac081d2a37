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

LoopbackTransport::LoopbackTransport(ThreadedRuntime& runtime, Executor& executor,
                                     Handlers handlers, int threads)
    : runtime_(runtime), executor_(executor), handlers_(std::move(handlers)) {
  threads_.emplace(runtime, threads, [this] { return NextEvent(); });
}

LoopbackTransport::~LoopbackTransport() {
  executor_.FinishAll(absl::UnavailableError("the transport is shutting down"));
  executor_.AwaitIdle();
  {
    MutexLock lock(mutex_);
    stopping_ = true;
    mutex_.Notify();
  }
  threads_.reset();
  runtime_.pool().AwaitIdle();
}

std::shared_ptr<LoopbackCall> LoopbackTransport::Open(const std::string& method,
                                                      const Message& request) {
  const auto* service = v1::Empty::descriptor()->file()->FindServiceByName("Forebay");
  auto call = std::make_shared<LoopbackCall>(*this, *service->FindMethodByName(method));
  executor_.Add(call);
  call->Write(request);
  Post([this, call, method] { executor_.Begin(*call, &handlers_.at(method)); });
  return call;
}

void LoopbackTransport::Post(std::function<void()> event) {
  MutexLock lock(mutex_);
  events_.push_back(std::move(event));
  mutex_.NotifyOne();
}

std::function<void()> LoopbackTransport::NextEvent() {
  MutexLock lock(mutex_);
  while (events_.empty() && !stopping_) mutex_.Wait();
  if (events_.empty()) return nullptr;
  std::function<void()> event = std::move(events_.front());
  events_.pop_front();
  return event;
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

void LoopbackCall::StartWrite(const Answer& answer, bool is_last) {
  std::string bytes = Joined(answer.zero_copy.Splice(*answer.message));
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
