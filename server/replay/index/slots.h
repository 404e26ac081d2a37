#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/device/memory.h"

namespace forebay::server {

// The place of one frame in a table's arrays. It goes to another frame once that one has left.
using Slot = int32_t;
inline constexpr Slot kNoSlot = -1;

class RowSnapshot;

// Lets a checkpoint that is under way copy what is known of a slot before that changes.
struct SlotWatch {
  void Before(Slot slot) const {
    if (snapshot != nullptr) [[unlikely]]
      Keep(slot);
  }
  void Keep(int64_t slot) const;

  RowSnapshot* snapshot = nullptr;
};

// Owns the host arrays of a table's bookkeeping, and counts their bytes. They start as zeros. A
// failure is kept for status(), so that constructors can take arrays as long as they do not touch
// them.
class Arena {
 public:
  template <typename T>
  std::span<T> Take(int64_t count) {
    const auto bytes = count * static_cast<int64_t>(sizeof(T));
    bytes_ += bytes;
    const StatusOr<Buffer> buffer = AllocateZeros(bytes);
    status_.Update(buffer.status());
    if (!buffer.ok()) return {};
    return {reinterpret_cast<T*>(buffers_.emplace_back(*buffer).get()), static_cast<size_t>(count)};
  }

  int64_t bytes() const { return bytes_; }
  const Status& status() const { return status_; }
  SlotWatch& watch() { return watch_; }

 private:
  SlotWatch watch_;
  std::vector<Buffer> buffers_;
  int64_t bytes_ = 0;
  Status status_;
};

}  // namespace forebay::server
