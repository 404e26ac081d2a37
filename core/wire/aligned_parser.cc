#include "core/wire/aligned_parser.h"

#include "core/wire/field_header.h"

namespace forebay {
namespace {

Status Malformed() { return absl::InternalError("the daemon's answer cannot be parsed"); }

}  // namespace

Status AlignedParser::Parse(google::protobuf::io::ZeroCopyInputStream& stream, int bytes,
                            google::protobuf::Message& message) {
  aligned_.clear();
  message.Clear();
  google::protobuf::io::CodedInputStream input(&stream);
  static_cast<void>(input.PushLimit(bytes));
  return Merge(input, message);
}

Status AlignedParser::Merge(google::protobuf::io::CodedInputStream& input,
                            google::protobuf::Message& message) {
  const google::protobuf::Reflection& fields = *message.GetReflection();
  // Small fields are gathered for protobuf. It gets them before any large one, to keep their order.
  std::string small;
  while (input.BytesUntilLimit() > 0) {
    wire::Header header;
    if (!header.Read(input) ||
        header.content_bytes() > static_cast<uint64_t>(input.BytesUntilLimit())) {
      return Malformed();
    }
    const auto bytes = static_cast<int>(header.content_bytes());
    const auto* const field = bytes < wire::kLargeBytes
                                  ? nullptr
                                  : message.GetDescriptor()->FindFieldByNumber(header.number);
    if (field != nullptr && field->containing_type() == v1::Tensor::descriptor() &&
        header.number == v1::Tensor::kDataFieldNumber) {
      FOREBAY_ASSIGN(const Buffer data, AllocateBuffer(bytes, {}));
      if (!input.ReadRaw(data.get(), bytes)) return Malformed();
      aligned_[&message] = {data, bytes};
    } else if (field != nullptr && field->message_type() != nullptr && !field->is_map()) {
      if (!message.MergeFromString(std::exchange(small, {}))) return Malformed();
      const auto limit = input.PushLimit(bytes);
      FOREBAY_TRY(Merge(input, field->is_repeated() ? *fields.AddMessage(&message, field)
                                                    : *fields.MutableMessage(&message, field)));
      input.PopLimit(limit);
    } else {
      header.AppendTo(small);
      small.resize(small.size() + bytes);
      if (!input.ReadRaw(small.data() + small.size() - bytes, bytes)) return Malformed();
    }
  }
  return message.MergeFromString(small) ? OkStatus() : Malformed();
}

StatusOr<Batch> AlignedParser::View(const v1::Batch& message) const {
  return DecodeBatchFrom(message, {}, [this](const v1::Tensor& tensor) {
    const auto found = aligned_.find(&tensor);
    return found == aligned_.end() ? BytesIn(tensor, nullptr) : found->second;
  });
}

StatusOr<Batch> AlignedParser::Decode(const v1::Batch& message, Device device) const {
  // What has not landed is copied into one block.
  int64_t total = 0;
  for (const v1::Tensor& tensor : message.columns())
    total += RoundUp(std::ssize(tensor.data()), kAlignment);
  FOREBAY_ASSIGN(const Buffer block, AllocateBuffer(total, {}));
  std::byte* next = block.get();
  return DecodeBatchFrom(message, {device}, [&](const v1::Tensor& tensor) {
    if (const auto found = aligned_.find(&tensor); found != aligned_.end()) return found->second;
    const int64_t bytes = std::ssize(tensor.data());
    tensor.data().copy(reinterpret_cast<char*>(next), bytes);
    return TensorBytes{Buffer(block, std::exchange(next, next + RoundUp(bytes, kAlignment))),
                       bytes};
  });
}

}  // namespace forebay
