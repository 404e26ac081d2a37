#pragma once

#include <grpcpp/support/async_stream.h>

#include "core/net/grpc_support.h"
#include "server/rpc/server_call.h"

namespace forebay::server {

// One RPC on a gRPC completion queue. Every method, unary or not, is served as a stream of byte
// buffers, which is the same on the wire.
class GrpcCall final : public ServerCall {
 public:
  using Stream = grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

  // What the queue gives back for each event.
  struct Tag {
    GrpcCall* call;
    Event event;
  };

  explicit GrpcCall(const google::protobuf::MethodDescriptor& method);

  grpc::ServerContext& context() { return context_; }
  Stream& stream() { return stream_; }
  Tag& arrival_tag() { return arrived_tag_; }

  // Parses what a read brought. Only the thread that got the event calls it.
  Request TakeRequest(int64_t max_bytes);

 private:
  void StartRead() override { stream_.Read(&incoming_, &read_tag_); }
  void StartWrite(const Answer& answer, bool is_last) override;
  void StartFinish(const Status& status) override;

  grpc::ServerContext context_;
  Stream stream_{&context_};
  grpc::ByteBuffer incoming_;
  Tag arrived_tag_{this, Event::kArrived};
  Tag read_tag_{this, Event::kRead};
  Tag written_tag_{this, Event::kWritten};
  Tag finished_tag_{this, Event::kFinished};
  Tag done_tag_{this, Event::kDone};
};

}  // namespace forebay::server
