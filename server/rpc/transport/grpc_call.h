#pragma once

#include <grpcpp/support/async_stream.h>

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "core/net/grpc_support.h"
#include "server/rpc/call.h"

namespace forebay::server {

// One RPC on a completion queue. Every method, unary or not, is served as a stream of byte
// buffers, which is the same on the wire. The daemon's lock guards all of it, except ParseRequest
// and the operations that TakeOperations hands out.
class GrpcCall final : public Call, public std::enable_shared_from_this<GrpcCall> {
 public:
  using Stream = grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;
  using Operation = std::function<void()>;
  using Request = StatusOr<std::shared_ptr<const Message>>;
  enum class Event { kArrived, kRead, kWritten, kFinished, kDone };

  struct Tag {
    GrpcCall* call;
    Event event;
  };

  // `touched` is called whenever TakeOperations has something new to do.
  GrpcCall(const google::protobuf::MethodDescriptor& method,
           std::function<void(GrpcCall&)> touched);

  const google::protobuf::MethodDescriptor& method() const { return method_; }
  grpc::ServerContext& context() { return context_; }
  Stream& stream() { return stream_; }
  Tag& arrival_tag() { return arrived_; }

  // Parses what a read brought. Only the thread that got the event calls it, without the lock.
  Request ParseRequest(int64_t max_bytes);

  void OnArrived(std::unique_ptr<Handler> handler, Time now);
  // In its place: ends the call without reading from it.
  void OnRefused(const Status& why, Time now);
  // `request` is from ParseRequest.
  void OnEvent(Event event, bool ok, const Request& request);

  // Drops the handler if the call is over, and adds what is to be started once the lock is free.
  void TakeOperations(std::vector<Operation>& operations);

  bool arrived() const { return arrival_.has_value(); }
  bool refused() const { return refused_; }
  Time arrival() const { return *arrival_; }
  StatusCode code() const { return status_.value_or(absl::CancelledError()).code(); }
  // Nothing of it is on the queue any more.
  bool over() const { return done_ && !reading_ && !writing_ && handler_ == nullptr; }

  bool CanSend() const override { return !finished() && !writing_ && outbox_.empty(); }
  void Send(std::unique_ptr<Message> response, ZeroCopyWriter zero_copy) override;
  void Finish(const Status& status) override;
  bool finished() const override { return status_ || done_; }

 private:
  struct Outgoing {
    std::unique_ptr<Message> message;
    ZeroCopyWriter zero_copy;

    grpc::ByteBuffer Bytes() const { return Serialize(*message, zero_copy); }
  };

  void OnRead(bool ok, const Request& request);
  Operation NextWrite();

  const google::protobuf::MethodDescriptor& method_;
  const std::function<void(GrpcCall&)> touched_;
  grpc::ServerContext context_;
  Stream stream_{&context_};
  grpc::ByteBuffer incoming_;
  Tag arrived_{this, Event::kArrived};
  Tag read_{this, Event::kRead};
  Tag written_{this, Event::kWritten};
  Tag finished_{this, Event::kFinished};
  Tag done_tag_{this, Event::kDone};

  std::optional<Time> arrival_;
  std::unique_ptr<Handler> handler_;
  std::deque<std::shared_ptr<Outgoing>> outbox_;
  std::optional<Status> status_;
  bool refused_ = false;
  bool wants_read_ = false;
  bool reading_ = false;
  // A write or the finish is in flight.
  bool writing_ = false;
  bool finish_started_ = false;
  bool done_ = false;
};

}  // namespace forebay::server
