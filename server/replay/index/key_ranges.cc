#include "server/replay/index/key_ranges.h"

#include <algorithm>

namespace forebay::server {

Status KeyRanges::Reserve(int64_t count, IdAllocator& id_allocator) {
  if (count <= limit_ - next()) return OkStatus();
  FOREBAY_ASSIGN(const KeyRange taken, id_allocator.TakeKeys());
  ranges_.push_back({taken.first, taken.first});
  limit_ = taken.end;
  return OkStatus();
}

bool KeyRanges::Contains(int64_t key) const {
  const auto range = std::partition_point(ranges_.begin(), ranges_.end(),
                                          [key](const KeyRange& r) { return r.end <= key; });
  return range != ranges_.end() && range->first <= key;
}

Status KeyRanges::Check(std::span<const int64_t> keys) const {
  const KeyRange newest = ranges_.empty() ? KeyRange() : ranges_.back();
  for (size_t position = 0; position < keys.size(); ++position) {
    const int64_t key = keys[position];
    if ((key >= newest.first && key < newest.end) || key == kNoKey || Contains(key)) continue;
    const bool narrow = key >= INT32_MIN && key <= UINT32_MAX;
    return Invalid(
        "the key {} at position {} is not one of its keys: {}. Use the keys that this table's "
        "writes and samples return; nothing was changed",
        key, position,
        narrow ? "it looks like a row number, or like a key that was cut to 32 bits, as JAX does"
               : "it may be from another table, or from a deleted one of the same name");
  }
  return OkStatus();
}

void KeyRanges::SkipLost(KeyRange lost) {
  if (!ranges_.empty()) ranges_.back().end = limit_;
  lost.first = std::max(lost.first, limit_);
  if (lost.first >= lost.end) return;
  ranges_.push_back(lost);
  limit_ = lost.end;
}

}  // namespace forebay::server
