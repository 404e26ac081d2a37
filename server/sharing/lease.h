#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <string>

#include "forebay/v1/status.pb.h"
#include "server/runtime/domain.h"
#include "server/sharing/ring.h"

// A client takes batches from tables in any domain, so both classes are thread-safe. A lease's lock
// is taken before a budget's, and never together with that of Leases.
namespace forebay::server {

class Lease;

// The daemon's leases by name, and the limit that their rings share.
class Leases {
 public:
  // Batches sent so far, by transport, and writes that stayed on their GPU.
  struct Counts {
    std::atomic<int64_t> grpc = 0;
    std::atomic<int64_t> shared_memory = 0;
    std::atomic<int64_t> cuda_ipc = 0;
    std::atomic<int64_t> cuda_ipc_writes = 0;
  };

  // Rings are watched in `domain`. Those on the host count against `memory` too.
  Leases(DomainPtr domain, int64_t limit, MemoryBudget& memory);

  const DomainPtr& domain() const { return domain_; }
  // The lease ends with its last pointer.
  std::shared_ptr<Lease> Open();
  // Null if there is none.
  std::shared_ptr<Lease> Find(const std::string& name) const;
  // Memory to share that is no ring. It counts against the daemon's memory and descriptors.
  StatusOr<std::shared_ptr<SharedMemory>> MakeSharedMemory(std::string_view what, int64_t bytes);
  Counts& counts() { return counts_; }
  void Describe(v1::SharingStatus& status) const;

 private:
  friend class Lease;

  void WatchSoon();
  void Watch();

  const DomainPtr domain_;
  MemoryBudget& memory_;
  MemoryBudget budget_;
  // Counts descriptors in place of bytes.
  MemoryBudget files_;
  std::unique_ptr<SharedMemory> probe_;
  // Has the probe, or why there is none.
  v1::SharingStatus status_;
  Counts counts_;

  mutable Mutex mutex_;
  std::map<std::string, std::weak_ptr<Lease>> by_name_ ABSL_GUARDED_BY(mutex_);

  std::atomic<bool> watch_asked_ = false;
  // These two belong to the domain.
  Duration watch_period_{};
  Task watch_;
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
  StatusOr<Reservation> Reserve(Device device, int64_t bytes, int64_t window, Time now,
                                v1::SharedBlock& block);
  // As in Ring. Keep, LeaveToDrain or TakeBack ends a reservation.
  Status UsedBy(Ring& ring, Stream& stream, v1::SharedBlock& block);
  void Keep(Ring& ring, int ticket, std::vector<Batch> batches);
  void LeaveToDrain(Ring& ring, int ticket);
  void TakeBack(Ring& ring, int ticket);

  // Takes back a block that the client could not map, and puts its batches into the message.
  Status ReadBlock(const v1::SharedBlock& block, v1::Batches& batches);

 private:
  friend class Leases;

  // Why there is to be no new ring of at least this window for a while.
  struct Setback {
    Status reason;
    int64_t window = 0;
    Time until;
  };
  // In rising order of how soon the lease must be looked at again.
  enum class Activity { kNone, kRetiring, kGathering };

  StatusOr<std::unique_ptr<Ring>> MakeRing(Device device, int64_t window, Time now)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FreeClosedRings() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Activity Watch();

  Leases& leases_;
  const std::string name_;

  Mutex mutex_;
  std::vector<std::unique_ptr<Ring>> rings_ ABSL_GUARDED_BY(mutex_);
  // Both for the host, and then for GPUs.
  std::array<bool, 2> unmappable_ ABSL_GUARDED_BY(mutex_) = {};
  std::array<Setback, 2> setbacks_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace forebay::server
