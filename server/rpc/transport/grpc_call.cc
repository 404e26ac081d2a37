#include "server/rpc/transport/grpc_call.h"

#include "core/util/out_of_memory.h"
#include "core/util/text.h"

namespace forebay::server {
namespace {

// A status travels in metadata, which stock clients limit to 8 KiB after percent-encoding.
constexpr size_t kMaxStatusBytes = 2400;

}  // namespace

GrpcCall::GrpcCall(const google::protobuf::MethodDescriptor& method) : ServerCall(method) {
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
                                       ->GetPrototype(method().input_type())
                                       ->New());
  return UnlessOutOfMemory([&]() -> Request {
    if (Parse(incoming_, *request)) return {std::move(request)};
    return Invalid("the request is not a valid {}",
                   std::string(method().input_type()->full_name()));
  });
}

void GrpcCall::StartWrite(const Answer& answer, bool is_last) {
  const grpc::ByteBuffer bytes = Serialize(*answer.message, answer.zero_copy);
  is_last ? stream_.WriteAndFinish(bytes, {}, grpc::Status::OK, &finished_tag_)
          : stream_.Write(bytes, &written_tag_);
}

void GrpcCall::StartFinish(const Status& status) {
  stream_.Finish(
      {static_cast<grpc::StatusCode>(status.code()), Abridge(MessageOf(status), kMaxStatusBytes)},
      &finished_tag_);
}

}  // namespace forebay::server
