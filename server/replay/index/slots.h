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

// What is known of each slot, where checkpoints save that. Its only way to change a value tells the
// checkpoint under way, so that none can be forgotten.
template <typename T>
class SlotArray {
 public:
  SlotArray(std::span<T> values, const SlotWatch& watch) : values_(values), watch_(watch) {}

  bool empty() const { return values_.empty(); }
  const T& operator[](Slot slot) const { return values_[slot]; }
  std::span<const T> values() const { return values_; }

  T& Edit(Slot slot) { return EditRow(slot, 1)[0]; }
  // For an array with `width` values a slot.
  std::span<T> EditRow(Slot slot, int64_t width) {
    watch_.Before(slot);
    return values_.subspan(slot * width, width);
  }

  // Only for the code that saves and restores.
  std::span<T> unwatched() const { return values_; }

 private:
  const std::span<T> values_;
  const SlotWatch& watch_;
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

  template <typename T>
  SlotArray<T> TakeSaved(int64_t count) {
    return {Take<T>(count), watch_};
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
