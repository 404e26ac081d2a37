#include "core/wire/zero_copy_writer.h"

#include "core/wire/codec.h"
#include "core/wire/field_header.h"

namespace forebay {

using google::protobuf::Message;

size_t ZeroCopyWriter::Spliced::size() const {
  size_t total = around.size();
  for (const Insert& insert : inserts) total += insert.size;
  return total;
}

void ZeroCopyWriter::Encode(const Batch& batch, v1::Batch& message) {
  EncodeUnfilled(batch, message);
  CopySmallColumns();
}

void ZeroCopyWriter::CopySmallColumns() {
  for (const auto& [tensor, column] : std::exchange(small_, {}))
    tensor->mutable_data()->assign(reinterpret_cast<const char*>(column.data.get()), column.size);
}

void ZeroCopyWriter::EncodeUnfilled(const Batch& batch, v1::Batch& message) {
  const int first = message.columns_size();
  EncodeOutline(batch, message);
  const auto owner = std::make_shared<Batch>(batch);
  for (size_t i = 0; i < batch.schema().size(); ++i) {
    v1::Tensor* const tensor = message.mutable_columns(first + static_cast<int>(i));
    const int64_t bytes = batch.bytes(i);
    Insert column = {0, Buffer(owner, batch.data(i)), static_cast<size_t>(bytes)};
    if (bytes < wire::kLargeBytes) {
      small_.emplace_back(tensor, std::move(column));
    } else {
      inserts_[tensor] = std::move(column);
    }
  }
}

ZeroCopyWriter::Spliced ZeroCopyWriter::Splice(const Message& message) const {
  std::string bytes = message.SerializeAsString();
  return empty() ? Spliced{std::move(bytes)} : Splice(message, bytes);
}

// Walks the message and its bytes side by side, and corrects the lengths on the way back.
ZeroCopyWriter::Spliced ZeroCopyWriter::Splice(const Message& message,
                                               std::string_view bytes) const {
  Spliced result;
  if (message.GetDescriptor() == v1::Tensor::descriptor()) {
    result.around = bytes;
    if (const auto insert = inserts_.find(&message); insert != inserts_.end()) {
      wire::Header{.number = v1::Tensor::kDataFieldNumber, .value = insert->second.size}.AppendTo(
          result.around);
      result.inserts.emplace_back(insert->second).offset = result.around.size();
    }
    return result;
  }
  const google::protobuf::Reflection& fields = *message.GetReflection();
  for (int last_number = 0, index = 0; !bytes.empty();) {
    google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                 static_cast<int>(bytes.size()));
    wire::Header next;
    // This process serialized it.
    std::ignore = next.Read(input);
    const std::string_view content = bytes.substr(input.CurrentPosition(), next.content_bytes());
    bytes.remove_prefix(input.CurrentPosition() + content.size());
    index = std::exchange(last_number, next.number) == next.number ? index + 1 : 0;
    const auto* const field = message.GetDescriptor()->FindFieldByNumber(next.number);
    if (field == nullptr || field->message_type() == nullptr || field->is_map()) {
      next.AppendTo(result.around);
      result.around += content;
      continue;
    }
    Spliced part = Splice(field->is_repeated() ? fields.GetRepeatedMessage(message, field, index)
                                               : fields.GetMessage(message, field),
                          content);
    next.value = part.size();
    next.AppendTo(result.around);
    for (Insert& insert : part.inserts)
      result.inserts.emplace_back(std::move(insert)).offset += result.around.size();
    result.around += part.around;
  }
  return result;
}

}  // namespace forebay
