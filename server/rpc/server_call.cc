#include "server/rpc/server_call.h"

#include <utility>

namespace forebay::server {

void ServerCall::OnArrived(std::unique_ptr<Handler> handler, Time now) {
  handler_ = std::move(handler);
  arrival_ = now;
  wants_read_ = handler_ != nullptr;
  touched_();
}

void ServerCall::OnEvent(Event event, bool ok, const Request& request) {
  if (event == Event::kRead) {
    OnRead(ok, request);
  } else if (event == Event::kDone) {
    done_ = true;
  } else {
    writing_ = false;
    if (!ok) Finish(absl::CancelledError("the client has gone"));
    if (!finished()) handler_->OnSent();
  }
  touched_();
}

void ServerCall::OnRead(bool ok, const Request& request) {
  reading_ = false;
  if (finished()) return;
  if (!ok)
    return Finish(method_.client_streaming() ? OkStatus() : Invalid("the call has no request"));
  if (!request.ok()) return Finish(request.status());
  wants_read_ = method_.client_streaming();
  handler_->OnRequest(*request);
}

void ServerCall::Send(std::unique_ptr<Message> response, ZeroCopyWriter zero_copy) {
  if (finished()) return;
  outbox_.push_back(
      std::make_shared<Outgoing>(Outgoing{std::move(response), std::move(zero_copy)}));
  touched_();
}

void ServerCall::Finish(const Status& status) {
  if (finished()) return;
  status_ = status;
  touched_();
}

void ServerCall::TakeOperations(std::vector<Operation>& operations) {
  // With several threads, the news that a call is done can overtake its arrival.
  if (!arrival_) return;
  if (finished()) handler_.reset();
  if (done_) return;
  if (std::exchange(wants_read_, false) && !finished()) {
    reading_ = true;
    operations.emplace_back([self = shared_from_this()] { self->StartRead(); });
  }
  if (!writing_ && !finish_started_ && (status_ || !outbox_.empty())) {
    writing_ = true;
    operations.push_back(NextWrite());
  }
}

ServerCall::Operation ServerCall::NextWrite() {
  std::shared_ptr<ServerCall> self = shared_from_this();
  if (outbox_.empty()) {
    finish_started_ = true;
    return [self, status = *status_] { self->StartFinish(status); };
  }
  const std::shared_ptr<Outgoing> outgoing = std::move(outbox_.front());
  outbox_.pop_front();
  finish_started_ = outbox_.empty() && status_ && status_->ok();
  return [self, outgoing, is_last = finish_started_] { self->StartWrite(*outgoing, is_last); };
}

}  // namespace forebay::server
