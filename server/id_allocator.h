#pragma once

#include <array>
#include <functional>
#include <string_view>

#include "core/util/random.h"
#include "core/util/status.h"

namespace forebay::v1 {
class Reservations;
}

namespace forebay::server {

// The keys from `first` up to, but without, `end`.
struct KeyRange {
  int64_t first = 0;
  int64_t end = 0;
};

// Sees that no key, trajectory id, weight version or seed is handed out twice, even after a crash.
// Numbers are reserved on disk in blocks, and after a crash all counters go on from the end of
// their block. Without a store it limits nothing. Keys are also unique among the daemon's tables.
// Not thread-safe.
class IdAllocator {
 public:
  enum Kind { kKey, kTrajectory, kVersion, kIncarnation };
  // By Kind.
  using Marks = std::array<int64_t, 4>;
  // Blocks until they are on disk. It is called once a block, and once for each new name.
  using Store = std::function<Status(const v1::Reservations&)>;

  // Keys begin at a random point, so that another daemon's are not mistaken for them.
  IdAllocator();

  // Before any table or collector is made. `blocks_unknown` may have been used beyond `stored`.
  Status Resume(const v1::Reservations& stored, bool crashed, int64_t blocks_unknown = 0);
  // Reserves a block above all that has been claimed so far.
  Status StoreWith(Store store);

  // As in ServerStatus.
  std::string History() const { return fmt::format("{:x}.{}", lineage_, floors_[kKey]); }
  const Marks& floors() const { return floors_; }
  // Where a new table's or collector's numbers begin: at the floors if one of that name may have
  // been lost in a crash, and otherwise at 0.
  StatusOr<Marks> FloorsFor(std::string_view kind, std::string_view name);

  // Call it before handing out numbers up to, but without, `end`.
  Status Claim(Kind kind, int64_t end) {
    claimed_[kind] = std::max(claimed_[kind], end);
    return end <= ceilings_[kind] || !store_ ? OkStatus() : Reserve();
  }

  // No number of that kind from here on has been claimed by this process.
  int64_t claimed(Kind kind) const { return claimed_[kind]; }

  // A range of keys for one table, above all earlier ranges and larger than any write.
  StatusOr<KeyRange> TakeKeys();
  // The ranges that were taken between the restored checkpoint and a crash. It is not known which
  // tables had them, and none of their frames is left.
  KeyRange lost_keys() const { return lost_keys_; }
  // After Resume, with the reservations in the checkpoint that is being restored.
  void NoteCheckpoint(const v1::Reservations& saved);

  void Save(v1::Reservations& saved) const;

 private:
  Status Reserve();

  Store store_;
  Marks floors_ = {};
  Marks claimed_ = {};
  Marks ceilings_ = {};
  KeyRange lost_keys_;
  // As in v1::Reservations.
  uint64_t lineage_ = FreshSeed();
  std::vector<uint64_t> names_;
  int64_t names_at_crash_ = 0;
  bool names_overflowed_ = false;
  bool overflowed_at_crash_ = false;
};

}  // namespace forebay::server
