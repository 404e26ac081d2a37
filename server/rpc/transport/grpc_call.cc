#include "server/rpc/transport/grpc_call.h"

#include "core/util/text.h"

namespace forebay::server {
namespace {

// A status travels in metadata, which stock clients limit to 8 KiB after percent-encoding.
constexpr size_t kMaxStatusBytes = 2400;

}  // namespace

GrpcCall::GrpcCall(const google::protobuf::MethodDescriptor& method,
                   std::function<void(GrpcCall&)> touched)
    : method_(method), touched_(std::move(touched)) {
  context_.AsyncNotifyWhenDone(&done_tag_);
}

GrpcCall::Request GrpcCall::ParseRequest(int64_t max_bytes) {
  if (const auto bytes = static_cast<int64_t>(incoming_.Length()); bytes > max_bytes) {
    incoming_.Clear();
    return Error(StatusCode::kResourceExhausted,
                 "the request has {} bytes, and the daemon's max_message_size is {}; send less at "
                 "once or raise the limit",
                 bytes, max_bytes);
  }
  std::shared_ptr<Message> request(google::protobuf::MessageFactory::generated_factory()
                                       ->GetPrototype(method_.input_type())
                                       ->New());
  if (Parse(incoming_, *request)) return {std::move(request)};
  return Invalid("the request is not a valid {}", std::string(method_.input_type()->full_name()));
}

void GrpcCall::OnArrived(std::unique_ptr<Handler> handler, Time now) {
  handler_ = std::move(handler);
  arrival_ = now;
  wants_read_ = true;
  touched_(*this);
}

void GrpcCall::OnRefused(const Status& why, Time now) {
  arrival_ = now;
  refused_ = true;
  Finish(why);
  touched_(*this);
}

void GrpcCall::OnEvent(Event event, bool ok, const Request& request) {
  if (event == Event::kRead) {
    OnRead(ok, request);
  } else if (event == Event::kDone) {
    done_ = true;
  } else {
    writing_ = false;
    if (!ok) Finish(absl::CancelledError("the client has gone"));
    if (!finished()) handler_->OnSent();
  }
  touched_(*this);
}

void GrpcCall::OnRead(bool ok, const Request& request) {
  reading_ = false;
  if (finished()) return;
  if (!ok)
    return Finish(method_.client_streaming() ? OkStatus() : Invalid("the call has no request"));
  if (!request.ok()) return Finish(request.status());
  wants_read_ = method_.client_streaming();
  handler_->OnRequest(*request);
}

void GrpcCall::Send(std::unique_ptr<Message> response, ZeroCopyWriter zero_copy) {
  if (finished()) return;
  outbox_.push_back(
      std::make_shared<Outgoing>(Outgoing{std::move(response), std::move(zero_copy)}));
  touched_(*this);
}

void GrpcCall::Finish(const Status& status) {
  if (finished()) return;
  status_ = status;
  touched_(*this);
}

void GrpcCall::TakeOperations(std::vector<Operation>& operations) {
  // With several threads, the news that a call is done can overtake its arrival.
  if (!arrived()) return;
  if (finished()) handler_.reset();
  if (done_) return;
  if (std::exchange(wants_read_, false) && !finished()) {
    reading_ = true;
    operations.emplace_back(
        [self = shared_from_this()] { self->stream_.Read(&self->incoming_, &self->read_); });
  }
  if (!writing_ && !finish_started_ && (status_ || !outbox_.empty())) {
    writing_ = true;
    operations.push_back(NextWrite());
  }
}

GrpcCall::Operation GrpcCall::NextWrite() {
  std::shared_ptr<GrpcCall> self = shared_from_this();
  if (outbox_.empty()) {
    finish_started_ = true;
    const grpc::Status status(static_cast<grpc::StatusCode>(status_->code()),
                              Abridge(MessageOf(*status_), kMaxStatusBytes));
    return [self, status] { self->stream_.Finish(status, &self->finished_); };
  }
  const std::shared_ptr<Outgoing> message = std::move(outbox_.front());
  outbox_.pop_front();
  if (outbox_.empty() && status_ && status_->ok()) {
    finish_started_ = true;
    return [self, message] {
      self->stream_.WriteAndFinish(message->Bytes(), {}, grpc::Status::OK, &self->finished_);
    };
  }
  return [self, message] { self->stream_.Write(message->Bytes(), &self->written_); };
}

}  // namespace forebay::server
