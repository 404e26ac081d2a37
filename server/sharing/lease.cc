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

Leases::Leases(DomainPtr domain, int64_t limit, MemoryBudget& memory)
    : domain_(std::move(domain)),
      memory_(memory),
      budget_(limit, "shared_memory_limit"),
      files_(FilesForRings()),
      watch_(domain_->scheduler(), [this] { Watch(); }) {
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

std::shared_ptr<Lease> Leases::Open() {
  auto lease = std::make_shared<Lease>(*this);
  MutexLock lock(mutex_);
  by_name_[lease->name()] = lease;
  return lease;
}

std::shared_ptr<Lease> Leases::Find(const std::string& name) const {
  if (name.empty()) return nullptr;
  MutexLock lock(mutex_);
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second.lock();
}

StatusOr<std::shared_ptr<SharedMemory>> Leases::MakeSharedMemory(std::string_view what,
                                                                 int64_t bytes) {
  if (probe_ == nullptr) return absl::FailedPreconditionError(status_.reason());
  FOREBAY_ASSIGN(MemoryBudget::Share file, files_.Take(what, 1));
  FOREBAY_ASSIGN(MemoryBudget::Share share, memory_.TakeSpare(what, static_cast<double>(bytes)));
  FOREBAY_ASSIGN(std::unique_ptr<SharedMemory> memory, SharedMemory::Create(bytes));
  return std::shared_ptr<SharedMemory>(memory.release(),
                                       [file, share](SharedMemory* owned) { delete owned; });
}

void Leases::Describe(v1::SharingStatus& status) const {
  status = status_;
  status.set_grpc_batches(counts_.grpc);
  status.set_shared_memory_batches(counts_.shared_memory);
  status.set_cuda_ipc_batches(counts_.cuda_ipc);
  status.set_cuda_ipc_writes(counts_.cuda_ipc_writes);
  status.set_bytes(budget_.taken());
  MutexLock lock(mutex_);
  status.set_leases(std::ssize(by_name_));
}

void Leases::WatchSoon() {
  if (watch_asked_.exchange(true)) return;
  domain_->Wake([this] {
    watch_period_ = kWatchPeriod;
    watch_.RunBy(domain_->scheduler().now() + watch_period_);
  });
}

void Leases::Watch() {
  watch_asked_ = false;
  std::vector<std::weak_ptr<Lease>> leases;
  {
    MutexLock lock(mutex_);
    for (const auto& [name, lease] : by_name_) leases.push_back(lease);
  }
  Lease::Activity most = Lease::Activity::kNone;
  for (const std::weak_ptr<Lease>& weak : leases) {
    if (const std::shared_ptr<Lease> lease = weak.lock()) most = std::max(most, lease->Watch());
  }
  if (most == Lease::Activity::kNone) return;
  // Ever more seldom for a ring that is to be closed, since a client that is idle closes nothing.
  watch_period_ = most == Lease::Activity::kGathering ? kWatchPeriod : 2 * watch_period_;
  watch_.RunBy(domain_->scheduler().now() + watch_period_);
}

Lease::Lease(Leases& leases) : leases_(leases), name_(UniqueToken()) {}

Lease::~Lease() {
  // First, so that a status that counts no lease counts none of its memory either.
  rings_.clear();
  MutexLock lock(leases_.mutex_);
  leases_.by_name_.erase(name_);
}

StatusOr<Lease::Reservation> Lease::Reserve(Device device, int64_t bytes, int64_t window, Time now,
                                            v1::SharedBlock& block) {
  MutexLock lock(mutex_);
  if (unmappable_[KindOf(device)])
    return absl::FailedPreconditionError("the client could not map a ring");
  if (device.is_cuda()) leases_.WatchSoon();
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
  FOREBAY_ASSIGN(std::unique_ptr<Ring> made, MakeRing(device, fresh_window, now));
  for (const auto& ring : rings_) {
    if (ring->device() == device && ring->window() < fresh_window) ring->Retire();
  }
  FreeClosedRings();
  // The client closes those as it opens this one.
  leases_.WatchSoon();
  Ring& ring = *rings_.emplace_back(std::move(made));
  return Reservation{&ring, ring.Reserve(bytes, block)};
}

StatusOr<std::unique_ptr<Ring>> Lease::MakeRing(Device device, int64_t window, Time now) {
  if (rings_.size() == kMaxRings) {
    return Error(StatusCode::kResourceExhausted, "the client has {} rings, and none has room",
                 kMaxRings);
  }
  Setback& setback = setbacks_[KindOf(device)];
  if (now < setback.until && window >= setback.window) return setback.reason;
  const auto bytes = static_cast<double>(Ring::BytesFor(device, window));
  FOREBAY_ASSIGN(MemoryBudget::Share share, leases_.budget_.Take("a ring", bytes));
  FOREBAY_ASSIGN(MemoryBudget::Share on_host,
                 leases_.memory_.TakeSpare("a ring", device.is_cuda() ? 0 : bytes));
  StatusOr<MemoryBudget::Share> file = leases_.files_.Take("", 1);
  if (!file.ok()) {
    return Error(StatusCode::kResourceExhausted,
                 "the daemon has {} rings, a quarter of its limit on open files",
                 leases_.files_.taken());
  }
  StatusOr<std::unique_ptr<Ring>> ring =
      Ring::Create(device, window, {std::move(share), *std::move(file), std::move(on_host)});
  if (!ring.ok()) setback = {ring.status(), window, now + kSetbackTime};
  return ring;
}

void Lease::FreeClosedRings() { std::erase_if(rings_, std::mem_fn(&Ring::Sweep)); }

Lease::Activity Lease::Watch() {
  MutexLock lock(mutex_);
  FreeClosedRings();
  // Nothing else here waits for those gathers, so if one faults, only asking shows it. Meanwhile
  // the client would wait for ever.
  if (std::any_of(rings_.begin(), rings_.end(), std::mem_fn(&Ring::Busy)))
    return Activity::kGathering;
  const bool retiring = std::any_of(rings_.begin(), rings_.end(), std::mem_fn(&Ring::retiring));
  return retiring ? Activity::kRetiring : Activity::kNone;
}

Status Lease::UsedBy(Ring& ring, Stream& stream, v1::SharedBlock& block) {
  MutexLock lock(mutex_);
  return ring.UsedBy(stream, block);
}

void Lease::Keep(Ring& ring, int ticket, std::vector<Batch> batches) {
  MutexLock lock(mutex_);
  ring.Keep(ticket, std::move(batches));
}

void Lease::LeaveToDrain(Ring& ring, int ticket) {
  MutexLock lock(mutex_);
  ring.LeaveToDrain(ticket);
}

void Lease::TakeBack(Ring& ring, int ticket) {
  MutexLock lock(mutex_);
  ring.TakeBack(ticket);
}

Status Lease::ReadBlock(const v1::SharedBlock& block, v1::Batches& batches) {
  MutexLock lock(mutex_);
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
