#pragma once

#include <array>
#include <map>
#include <memory>
#include <string>

#include "forebay/v1/status.pb.h"
#include "server/scheduler.h"
#include "server/sharing/ring.h"

// Neither class is thread-safe.
namespace forebay::server {

class Lease;

// The daemon's leases by name, and the limit that their rings share.
class Leases {
 public:
  Leases(Scheduler& scheduler, int64_t limit);

  // Null if there is none.
  Lease* Find(const std::string& name) const;
  // Has the counts of batches, for whoever sends them.
  v1::SharingStatus& counts() { return status_; }
  void Describe(v1::SharingStatus& status) const;

 private:
  friend class Lease;

  Scheduler& scheduler_;
  MemoryBudget budget_;
  // Counts descriptors in place of bytes.
  MemoryBudget files_;
  std::unique_ptr<SharedMemory> probe_;
  std::map<std::string, Lease*> by_name_;
  v1::SharingStatus status_;
};

// One client's rings. They are made as they are needed, give way to larger ones, and end with it.
class Lease {
 public:
  explicit Lease(Leases& leases);
  ~Lease();
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  const std::string& name() const { return name_; }

  struct Reservation {
    Ring* ring;
    Buffer memory;
  };
  // Up to `window` bytes, these included, will be on their way at once. An error says why there is
  // no ring to be had.
  StatusOr<Reservation> Reserve(Device device, int64_t bytes, int64_t window,
                                v1::SharedBlock& block);

  // Takes back a block that the client could not map, and puts its batches into the message.
  Status ReadBlock(const v1::SharedBlock& block, v1::Batches& batches);

 private:
  // Why there is to be no new ring of at least this window for a while.
  struct Setback {
    Status reason;
    int64_t window = 0;
    Time until;
  };

  StatusOr<std::unique_ptr<Ring>> MakeRing(Device device, int64_t window);
  void FreeClosedRings();
  void WatchSoon();
  void Watch();

  Leases& leases_;
  const std::string name_;
  std::vector<std::unique_ptr<Ring>> rings_;
  // Both for the host, and then for GPUs.
  std::array<bool, 2> unmappable_ = {};
  std::array<Setback, 2> setbacks_;
  Duration watch_period_{};
  Task watch_;
};

}  // namespace forebay::server
