#include "server/sharing/lease.h"

#include <sys/resource.h>

#include <algorithm>

#include "core/util/random.h"
#include "core/wire/codec.h"

namespace forebay::server {
namespace {

constexpr size_t kMaxRings = 16;
constexpr int64_t kSmallestWindow = 1 << 20;
// Failing to allocate on a GPU empties its pool, so it is not tried for every batch.
constexpr auto kSetbackTime = std::chrono::seconds(10);
constexpr auto kWatchPeriod = std::chrono::milliseconds(500);

size_t KindOf(Device device) { return device.is_cuda() ? 1 : 0; }

// gRPC accepts no connection ever again once it has found no descriptor for one.
int64_t FilesForRings() {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int64_t>(limit.rlim_cur / 4);
}

}  // namespace

Leases::Leases(Scheduler& scheduler, int64_t limit)
    : scheduler_(scheduler), budget_(limit, "shared_memory_limit"), files_(FilesForRings()) {
  StatusOr<std::unique_ptr<SharedMemory>> probe =
      limit > 0 ? SharedMemory::Create(kRingHeaderBytes) : Invalid("its shared_memory_limit is 0");
  if (!probe.ok()) {
    status_.set_reason("the daemon shares no memory: " + MessageOf(probe.status()));
    return;
  }
  probe_ = *std::move(probe);
  new (probe_->data()) RingHeader;
  *status_.mutable_probe() = probe_->file();
}

Lease* Leases::Find(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

void Leases::Describe(v1::SharingStatus& status) const {
  status = status_;
  status.set_leases(std::ssize(by_name_));
  status.set_bytes(budget_.taken());
}

Lease::Lease(Leases& leases)
    : leases_(leases), name_(UniqueToken()), watch_(leases.scheduler_, [this] { Watch(); }) {
  leases_.by_name_[name_] = this;
}

Lease::~Lease() { leases_.by_name_.erase(name_); }

StatusOr<Lease::Reservation> Lease::Reserve(Device device, int64_t bytes, int64_t window,
                                            v1::SharedBlock& block) {
  if (unmappable_[KindOf(device)])
    return absl::FailedPreconditionError("the client could not map a ring");
  if (device.is_cuda()) WatchSoon();
  FreeClosedRings();
  int64_t fresh_window = std::max(window, kSmallestWindow);
  for (const auto& ring : rings_) {
    if (ring->device() != device || ring->retiring()) continue;
    if (ring->window() < window) {
      // So that batches that keep growing need few rings.
      fresh_window = std::max(fresh_window, ring->window() + ring->window() / 4);
    } else if (Buffer memory = ring->Reserve(bytes, block)) {
      return Reservation{ring.get(), std::move(memory)};
    } else {
      fresh_window = std::max(fresh_window, ring->window());
    }
  }
  FOREBAY_ASSIGN(std::unique_ptr<Ring> made, MakeRing(device, fresh_window));
  for (const auto& ring : rings_) {
    if (ring->device() == device && ring->window() < fresh_window) ring->Retire();
  }
  FreeClosedRings();
  // The client closes those as it opens this one.
  WatchSoon();
  Ring& ring = *rings_.emplace_back(std::move(made));
  return Reservation{&ring, ring.Reserve(bytes, block)};
}

StatusOr<std::unique_ptr<Ring>> Lease::MakeRing(Device device, int64_t window) {
  if (rings_.size() == kMaxRings) {
    return Error(StatusCode::kResourceExhausted, "the client has {} rings, and none has room",
                 kMaxRings);
  }
  const Time now = leases_.scheduler_.now();
  Setback& setback = setbacks_[KindOf(device)];
  if (now < setback.until && window >= setback.window) return setback.reason;
  FOREBAY_ASSIGN(
      MemoryBudget::Share share,
      leases_.budget_.Take("a ring", static_cast<double>(Ring::BytesFor(device, window))));
  StatusOr<MemoryBudget::Share> file = leases_.files_.Take("", 1);
  if (!file.ok()) {
    return Error(StatusCode::kResourceExhausted,
                 "the daemon has {} rings, a quarter of its limit on open files",
                 leases_.files_.taken());
  }
  StatusOr<std::unique_ptr<Ring>> ring =
      Ring::Create(device, window, {std::move(share), *std::move(file)});
  if (!ring.ok()) setback = {ring.status(), window, now + kSetbackTime};
  return ring;
}

void Lease::FreeClosedRings() { std::erase_if(rings_, std::mem_fn(&Ring::Sweep)); }

void Lease::WatchSoon() {
  watch_period_ = kWatchPeriod;
  watch_.RunBy(leases_.scheduler_.now() + watch_period_);
}

void Lease::Watch() {
  FreeClosedRings();
  // Nothing else here waits for those gathers, so if one faults, only asking shows it. Meanwhile
  // the client would wait for ever.
  if (std::any_of(rings_.begin(), rings_.end(), std::mem_fn(&Ring::Busy))) return WatchSoon();
  // Ever more seldom, since a client that is idle closes nothing.
  if (std::any_of(rings_.begin(), rings_.end(), std::mem_fn(&Ring::retiring))) {
    watch_period_ *= 2;
    watch_.RunBy(leases_.scheduler_.now() + watch_period_);
  }
}

Status Lease::ReadBlock(const v1::SharedBlock& block, v1::Batches& batches) {
  for (const auto& ring : rings_) {
    if (ring->file().name() != block.ring().name()) continue;
    unmappable_[KindOf(ring->device())] = true;
    FOREBAY_ASSIGN(const std::vector<Batch> kept, ring->Read(block.ticket()));
    for (const Batch& batch : kept) {
      FOREBAY_ASSIGN(const Batch on_host, batch.To(Device()));
      EncodeBatch(on_host, *batches.add_batches());
    }
    ring->TakeBack(block.ticket());
    return OkStatus();
  }
  return absl::NotFoundError("the lease has no such ring");
}

}  // namespace forebay::server
