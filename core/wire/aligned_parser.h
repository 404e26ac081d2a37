#pragma once

#include <map>

#include "core/wire/codec.h"

namespace forebay {

// Parses a message so that its large tensors land in aligned memory at once, and not in strings
// from which they would have to be copied again.
class AlignedParser {
 public:
  // Reads the next `bytes` of the stream. What it knew of an earlier message is forgotten.
  Status Parse(google::protobuf::io::ZeroCopyInputStream& stream, int bytes,
               google::protobuf::Message& message);

  // Checks a batch of that message, or of any that was parsed in the usual way. The result is
  // aligned, on a host device, and outlives both.
  StatusOr<Batch> Decode(const v1::Batch& message, Device device) const;
  // The same with no copy, and so unaligned, and valid only for as long as the message.
  StatusOr<Batch> View(const v1::Batch& message) const;

 private:
  // Up to the input's limit.
  Status Merge(google::protobuf::io::CodedInputStream& input, google::protobuf::Message& message);

  // By tensor.
  std::map<const google::protobuf::Message*, TensorBytes> aligned_;
};

}  // namespace forebay
