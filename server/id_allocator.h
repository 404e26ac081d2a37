#pragma once

#include <array>
#include <functional>
#include <string_view>

#include "core/util/mutex.h"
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
//
// Thread-safe. The next block is reserved in the background, and no claim within a block waits for
// the disk. Its locks are leaves, and store_mutex_ comes first.
class IdAllocator {
 public:
  enum Kind { kKey, kTrajectory, kVersion, kIncarnation };
  // By Kind.
  using Marks = std::array<int64_t, 4>;
  // Blocks until they are on disk. It is called once a block, and once for each new name.
  using Store = std::function<Status(const v1::Reservations&)>;

  // Runs a function that blocks, on another thread.
  using Background = std::function<void(std::function<void()>)>;

  // Keys begin at a random point, so that another daemon's are not mistaken for them.
  IdAllocator();

  // Before any table or collector is made. `blocks_unknown` may have been used beyond `stored`.
  Status Resume(const v1::Reservations& stored, bool crashed, int64_t blocks_unknown = 0);
  // Reserves a block above all that has been claimed so far.
  Status StoreWith(Store store, Background background = nullptr);

  // As in ServerStatus.
  std::string History() const;
  Marks floors() const;
  // Where a new table's or collector's numbers begin: at the floors if one of that name may have
  // been lost in a crash, and otherwise at 0.
  StatusOr<Marks> FloorsFor(std::string_view kind, std::string_view name);

  // Call it before handing out numbers up to, but without, `end`.
  Status Claim(Kind kind, int64_t end);

  // No number of that kind from here on has been claimed by this process.
  int64_t claimed(Kind kind) const;

  // A range of keys for one table, above all earlier ranges and larger than any write.
  StatusOr<KeyRange> TakeKeys();
  // The ranges that were taken between the restored checkpoint and a crash. It is not known which
  // tables had them, and none of their frames is left.
  KeyRange lost_keys() const;
  // After Resume, with the reservations in the checkpoint that is being restored.
  void NoteCheckpoint(const v1::Reservations& saved);

  void Save(v1::Reservations& saved) const;

 private:
  // As in v1::Reservations.
  struct State {
    void Save(v1::Reservations& saved) const;

    Marks floors = {};
    Marks ceilings = {};
    uint64_t lineage = FreshSeed();
    std::vector<uint64_t> names;
    int64_t names_at_crash = 0;
    bool names_overflowed = false;
    bool overflowed_at_crash = false;
  };

  // Puts `next` on disk, with ceilings a block above all claims, and then makes it the state.
  Status Reserve(State next) ABSL_EXCLUSIVE_LOCKS_REQUIRED(store_mutex_);
  State CopyState() const;

  // Held by whoever changes the state, while the disk takes it.
  Mutex store_mutex_;
  Store store_ ABSL_GUARDED_BY(store_mutex_);

  mutable Mutex mutex_ ABSL_ACQUIRED_AFTER(store_mutex_);
  State state_ ABSL_GUARDED_BY(mutex_);
  Marks claimed_ ABSL_GUARDED_BY(mutex_) = {};
  KeyRange lost_keys_ ABSL_GUARDED_BY(mutex_);
  bool has_store_ ABSL_GUARDED_BY(mutex_) = false;
  Background background_ ABSL_GUARDED_BY(mutex_);
  // Stays set after a failure, which the claim that runs out then meets itself.
  bool reserving_ahead_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace forebay::server
