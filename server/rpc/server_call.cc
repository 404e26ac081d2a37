#include "server/rpc/server_call.h"

#include <utility>

#include "core/util/out_of_memory.h"
#include "core/util/text.h"

namespace forebay::server {

ServerCall::Request ServerCall::ParseRequest(int64_t bytes, int64_t max_bytes,
                                             absl::FunctionRef<bool(Message&)> parse) const {
  if (bytes > max_bytes) {
    return Error(StatusCode::kResourceExhausted,
                 "the request has {} bytes, and the daemon's max_message_size is {}; send less at "
                 "once or raise the limit",
                 bytes, max_bytes);
  }
  std::shared_ptr<Message> request(google::protobuf::MessageFactory::generated_factory()
                                       ->GetPrototype(method_.input_type())
                                       ->New());
  return UnlessOutOfMemory([&]() -> Request {
    if (parse(*request)) return {std::move(request)};
    return Invalid("the request is not a valid {}", std::string(method_.input_type()->full_name()));
  });
}

std::string ServerCall::StatusText(const Status& status) {
  // A status travels in metadata, which stock clients limit to 8 KiB after percent-encoding.
  constexpr size_t kMaxStatusBytes = 2400;
  return Abridge(MessageOf(status), kMaxStatusBytes);
}

void ServerCall::OnArrived(const StatusOr<const Method*>& served, OnOver on_over) {
  served_ = served.value_or(nullptr);
  {
    MutexLock lock(mutex_);
    on_over_ = std::move(on_over);
    wants_read_ = true;
    if (!served.ok() && !status_) status_ = served.status();
  }
  Advance();
}

void ServerCall::OnEvent(Event event, bool ok, Request request) {
  // Another thread may find the call over as soon as the state changes.
  const std::shared_ptr<ServerCall> self = shared_from_this();
  if (event == Event::kRead) return OnRead(ok, std::move(request));
  DomainPtr domain;
  {
    MutexLock lock(mutex_);
    (event == Event::kDone ? done_ : writing_) = event == Event::kDone;
    if (has_handler_) domain = bound_;
  }
  if (!ok && event != Event::kDone) return End(absl::CancelledError("the client has gone"));
  Advance();
  if (domain == nullptr) return;
  domain->Post([self, event] {
    if (event == Event::kDone) self->Finish(absl::CancelledError());
    if (!self->finished_) self->handler_->OnSent();
  });
}

void ServerCall::OnRead(bool ok, Request request) {
  DomainPtr domain;
  bool ended = false;
  {
    MutexLock lock(mutex_);
    reading_ = false;
    domain = bound_;
    ended = status_ || done_;
  }
  if (ended) return Advance();
  if (!ok) return End(method_.client_streaming() ? OkStatus() : Invalid("the call has no request"));
  if (!request.ok()) return End(request.status());
  if (domain == nullptr) return Route(*std::move(request));
  domain->Post([self = shared_from_this(), request = *std::move(request)]() mutable {
    self->Deliver(std::move(request));
  });
}

void ServerCall::Route(std::shared_ptr<const Message> request) {
  const StatusOr<DomainPtr> domain = served_->route(*request);
  if (!domain.ok()) return End(domain.status());
  (*domain)->Post([self = shared_from_this(), domain = *domain, request]() mutable {
    self->Bind(domain, std::move(request));
  });
}

void ServerCall::Bind(const DomainPtr& domain, std::shared_ptr<const Message> request) {
  // While the job was queued, the name may have gone to another table. From here on it cannot,
  // until the job returns, since a deletion enters the domain.
  if (served_->route(*request).value_or(nullptr) != domain) {
    return domain->Defer([self = shared_from_this(), request] { self->Route(request); },
                         Domain::Length::kBrief);
  }
  {
    MutexLock lock(mutex_);
    if (status_ || done_) return;
    bound_ = domain;
    has_handler_ = true;
  }
  domain_ = domain.get();
  handler_ = served_->make_handler(*this);
  Deliver(std::move(request));
}

void ServerCall::Deliver(std::shared_ptr<const Message> request) {
  if (finished_) return;
  handler_->OnRequest(std::move(request));
  if (!method_.client_streaming()) return;
  Touch();
  MutexLock lock(mutex_);
  wants_read_ = true;
}

void ServerCall::End(const Status& status) {
  DomainPtr domain;
  {
    MutexLock lock(mutex_);
    if (has_handler_) domain = bound_;
    if (!has_handler_ && !status_ && !done_) status_ = status;
  }
  if (domain != nullptr)
    domain->Post([self = shared_from_this(), status] { self->Finish(status); });
  Advance();
}

int ServerCall::unsent() const {
  MutexLock lock(mutex_);
  // Nothing leaves any more, and the handler is about to hear of that.
  if (done_ || status_) return INT32_MAX;
  return static_cast<int>(outbox_.size()) + (writing_ ? 1 : 0);
}

void ServerCall::Send(Answer answer) {
  if (finished_) return;
  const CompletionPtr filled = answer.filled;
  {
    MutexLock lock(mutex_);
    if (!status_) outbox_.push_back(std::move(answer));
  }
  if (filled != nullptr) filled->OnComplete([self = shared_from_this()] { self->Advance(); });
  Touch();
}

void ServerCall::PauseReads(bool paused) {
  if (!paused) Touch();
  MutexLock lock(mutex_);
  reads_paused_ = paused;
}

void ServerCall::Finish(const Status& status) {
  if (!std::exchange(finished_, true)) {
    Touch();
    MutexLock lock(mutex_);
    if (!status_ && !done_) status_ = status;
  }
}

void ServerCall::Touch() {
  if (std::exchange(touched_, true)) return;
  domain_->AfterJob([self = shared_from_this()] {
    if (self->finished_) {
      self->handler_.reset();
      MutexLock lock(self->mutex_);
      self->has_handler_ = false;
    }
    self->touched_ = false;
    self->domain_->Defer([self] { self->Advance(); }, Domain::Length::kBrief);
  });
}

std::optional<Answer> ServerCall::TakeAnswer() {
  if (outbox_.empty()) return std::nullopt;
  const CompletionPtr& filled = outbox_.front().filled;
  const std::optional<Status> outcome = filled != nullptr ? filled->outcome() : OkStatus();
  if (!outcome) return std::nullopt;
  if (!outcome->ok()) {
    status_ = outcome;
    outbox_.clear();
    return std::nullopt;
  }
  std::optional<Answer> answer = std::move(outbox_.front());
  outbox_.pop_front();
  return answer;
}

void ServerCall::Advance() {
  bool read = false;
  std::optional<Answer> answer;
  std::optional<Status> finish;
  // Freed once the lock is.
  std::deque<Answer> dropped;
  OnOver on_over;
  StatusCode outcome = StatusCode::kCancelled;
  {
    MutexLock lock(mutex_);
    // With several threads, the news that a call is done can overtake its arrival.
    if (on_over_ == nullptr) return;
    if (done_) {
      dropped.swap(outbox_);
      if (!reading_ && !writing_ && !has_handler_) on_over.swap(on_over_);
      if (status_) outcome = status_->code();
    } else {
      read = wants_read_ && !reads_paused_ && !status_;
      if (read) std::swap(wants_read_, reading_);
      if (!writing_ && !finish_started_) {
        answer = TakeAnswer();
        if (outbox_.empty() && status_ && (!answer || status_->ok())) finish = status_;
        writing_ = answer || finish;
        finish_started_ = finish.has_value();
      }
    }
  }
  if (on_over != nullptr) return on_over(outcome);
  if (read) StartRead();
  if (answer) {
    answer->zero_copy.CopySmallColumns();
    StartWrite(*answer, /*is_last=*/finish.has_value());
  } else if (finish) {
    StartFinish(*finish);
  }
}

}  // namespace forebay::server
