#pragma once

#include "core/wire/zero_copy_writer.h"

namespace forebay {

// The bytes that would reach the other end.
inline std::string Joined(const ZeroCopyWriter::Spliced& spliced) {
  std::string bytes;
  size_t done = 0;
  for (const ZeroCopyWriter::Insert& insert : spliced.inserts) {
    bytes.append(spliced.around, done, insert.offset - done);
    bytes.append(reinterpret_cast<const char*>(insert.data.get()), insert.size);
    done = insert.offset;
  }
  return bytes.append(spliced.around, done);
}

}  // namespace forebay
