#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "server/id_allocator.h"

namespace forebay::server {

// Stands for a row that was not stored. Calls that take keys skip it.
inline constexpr int64_t kNoKey = -1;

// The keys that one table has handed out, including those of frames that have left. A table takes
// whole ranges from the daemon's IdAllocator, so no two tables share a key. Not thread-safe.
class KeyRanges {
 public:
  // The key that the next frame gets, unless its write needs a new range.
  int64_t next() const { return ranges_.empty() ? 0 : ranges_.back().end; }
  // Makes sure that `count` consecutive keys from next() on are this table's.
  Status Reserve(int64_t count, IdAllocator& id_allocator);
  // Hands out reserved keys.
  void Spend(int64_t count) { ranges_.back().end += count; }

  // Those that were handed out, and those that are reserved.
  std::vector<KeyRange> Owned() const {
    std::vector<KeyRange> owned = ranges_;
    if (!owned.empty()) owned.back().end = std::max(owned.back().end, limit_);
    return owned;
  }
  bool Contains(int64_t key) const;
  // Refuses any key, other than kNoKey, that this table has not handed out.
  Status Check(std::span<const int64_t> keys) const;

  // After a crash, clients may hold keys that the checkpoint knows nothing of. This counts the rest
  // of the current range, and `lost`, as the keys of frames that have left.
  void SkipLost(KeyRange lost);

 private:
  friend class TableCodec;

  // Rising. Only the last one grows.
  std::vector<KeyRange> ranges_;
  // The last range may grow up to this key.
  int64_t limit_ = 0;
};

}  // namespace forebay::server
