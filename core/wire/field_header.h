#pragma once

#include <google/protobuf/io/coded_stream.h>

#include <array>
#include <string>

// Protobuf's wire format, for the code that moves large tensors past protobuf itself.
namespace forebay::wire {

// A smaller tensor is copied for less than it costs to keep track of.
inline constexpr int64_t kLargeBytes = 8 << 10;

enum Type : uint32_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

// All that comes before a field's content.
struct Header {
  int number = 0;
  uint32_t type = kDelimited;
  // A varint's value, or else the length of the content.
  uint64_t value = 0;

  uint64_t content_bytes() const { return type == kVarint ? 0 : value; }

  // False if it is malformed, or of a group, which proto3 does not have.
  bool Read(google::protobuf::io::CodedInputStream& input) {
    const uint32_t tag = input.ReadTag();
    number = static_cast<int>(tag >> 3);
    type = tag & 7;
    value = type == kFixed64 ? 8 : 4;
    if (number == 0) return false;
    if (type == kVarint || type == kDelimited) return input.ReadVarint64(&value);
    return type == kFixed64 || type == kFixed32;
  }

  void AppendTo(std::string& bytes) const {
    using google::protobuf::io::CodedOutputStream;
    std::array<uint8_t, 20> both;
    uint8_t* end = CodedOutputStream::WriteVarint64ToArray(
        static_cast<uint64_t>(number) << 3 | type, both.data());
    if (type == kVarint || type == kDelimited)
      end = CodedOutputStream::WriteVarint64ToArray(value, end);
    bytes.append(both.data(), end);
  }
};

}  // namespace forebay::wire
