#include "core/device/memory.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <map>

#include "core/device/cuda.h"
#include "core/util/mutex.h"
#include "core/util/text.h"

namespace forebay {
namespace {

constexpr int64_t kHugePage = int64_t{2} << 20;
constexpr int64_t kLargestAllocation = int64_t{1} << 46;

// Four classes to each power of two, so at most a fifth of a large block is unused.
int64_t SizeClass(int64_t bytes) {
  const auto power = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)));
  return RoundUp(bytes, std::max<int64_t>(power / 4, 1024));
}

// All pools share it. A fork takes it too, or the child would wait for ever, as it released a
// batch, on a thread that it does not have.
Mutex& PoolMutex() {
  static auto* const kMutex = [] {
    static auto* const kMade = new Mutex;
    const auto lock = []() ABSL_NO_THREAD_SAFETY_ANALYSIS { kMade->Lock(); };
    const auto unlock = []() ABSL_NO_THREAD_SAFETY_ANALYSIS { kMade->Unlock(); };
    pthread_atfork(lock, unlock, unlock);
    return kMade;
  }();
  return *kMutex;
}

class Pool;

// A buffer's deleter, which is also where its users are noted.
struct Return {
  void operator()(std::byte* memory) const;

  Pool* pool;
  int64_t size;
  Reuse reuse;
  // Both are guarded by PoolMutex while anyone holds the buffer.
  std::vector<StreamUser> users;
  std::optional<StreamUser> filler;
};

// The source of one kind of memory, and its released blocks.
class Pool {
 public:
  explicit Pool(Place place)
      : place_(place),
        idle_limit_(int64_t{place.device.is_cuda() || place.pinned ? 1024 : 256} << 20) {}

  void LimitIdle(int64_t bytes) {
    idle_limit_ = bytes;
    FreeIdle(bytes);
  }

  StatusOr<Buffer> Take(int64_t bytes, Reuse reuse) {
    const int64_t size = reuse == Reuse::kPool ? SizeClass(bytes) : RoundUp(bytes, kAlignment);
    void* memory = reuse == Reuse::kPool ? TakeIdle(size) : nullptr;
    if (memory == nullptr) {
      StatusOr<void*> fresh = Allocate(size);
      if (!fresh.ok() && FreeIdle(0)) fresh = Allocate(size);
      FOREBAY_ASSIGN(memory, fresh);
    }
    return Buffer(static_cast<std::byte*>(memory), Return{this, size, reuse});
  }

  void GiveBack(void* memory, const Return& note) {
    Idle block = {memory, Fences(note.users)};
    note.reuse == Reuse::kPool ? KeepIdle(std::move(block), note.size) : Free(block, note.size);
  }

  MemoryUse Use() {
    MutexLock lock(mutex_);
    return {Name(), allocations_, held_bytes_};
  }

 private:
  struct Idle {
    void* memory;
    Fences fences;
    int64_t released_at = 0;
  };

  std::string Name() const { return place_.pinned ? "pinned" : place_.device.Name(); }

  void* TakeIdle(int64_t size) {
    MutexLock lock(mutex_);
    auto [found, end] = idle_.equal_range(size);
    // The one released last is the likeliest to be in cache, and the first to be past its fences.
    if (found != end && std::prev(end)->second.fences.empty()) found = std::prev(end);
    while (found != end && !found->second.fences.Passed()) ++found;
    if (found == end) return nullptr;
    idle_bytes_ -= size;
    return idle_.extract(found).mapped().memory;
  }

  void KeepIdle(Idle block, int64_t size) {
    const int64_t limit = idle_limit_;
    {
      MutexLock lock(mutex_);
      block.released_at = ++releases_;
      idle_.emplace(size, std::move(block));
      idle_bytes_ += size;
      if (idle_bytes_ <= limit) return;
    }
    FreeIdle(limit);
  }

  // Frees the longest-idle blocks down to `limit` bytes. Returns whether there were any.
  bool FreeIdle(int64_t limit) {
    std::multimap<int64_t, Idle> surplus;
    {
      MutexLock lock(mutex_);
      while (idle_bytes_ > limit) {
        // Blocks of one size are in the order of their release.
        auto oldest = idle_.begin();
        for (auto first = oldest; first != idle_.end(); first = idle_.upper_bound(first->first)) {
          if (first->second.released_at < oldest->second.released_at) oldest = first;
        }
        idle_bytes_ -= oldest->first;
        surplus.insert(idle_.extract(oldest));
      }
    }
    for (auto& [size, block] : surplus) Free(block, size);
    return !surplus.empty();
  }

  static StatusOr<void*> AllocateOnHost(int64_t size) {
    void* memory = nullptr;
    if (size < kHugePage) {
      memory = std::aligned_alloc(kAlignment, size);
    } else {
      memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (memory == MAP_FAILED) memory = nullptr;
      // Random reads of a large table would otherwise miss the TLB on every row.
      if (memory != nullptr) madvise(memory, size, MADV_HUGEPAGE);
    }
    if (memory == nullptr) return absl::ResourceExhaustedError("out of memory");
    return memory;
  }

  StatusOr<void*> Allocate(int64_t size) {
    const StatusOr<void*> memory =
        place_.device.is_cuda()
            ? cuda::AllocateOnDevice(place_.device.index(), size)
            : (place_.pinned ? cuda::AllocatePinned(size) : AllocateOnHost(size));
    if (!memory.ok()) {
      return Within(fmt::format("cannot allocate {} of {} memory",
                                FormatBytes(static_cast<double>(size)), Name()),
                    memory.status());
    }
    MutexLock lock(mutex_);
    ++allocations_;
    held_bytes_ += size;
    return *memory;
  }

  void Free(Idle& block, int64_t size) {
    // Better lost than freed under a kernel.
    if (!block.fences.Await()) return;
    void* const memory = block.memory;
    if (place_.device.is_cuda()) {
      cuda::FreeOnDevice(place_.device.index(), memory);
    } else if (place_.pinned) {
      cuda::FreePinned(memory);
    } else if (size < kHugePage) {
      std::free(memory);
    } else {
      munmap(memory, size);
    }
    MutexLock lock(mutex_);
    held_bytes_ -= size;
  }

  const Place place_;
  std::atomic<int64_t> idle_limit_;
  Mutex& mutex_ = PoolMutex();
  std::multimap<int64_t, Idle> idle_ ABSL_GUARDED_BY(mutex_);
  int64_t idle_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t releases_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t allocations_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t held_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

void Return::operator()(std::byte* memory) const { pool->GiveBack(memory, *this); }

// Pools are never destroyed, since a static batch may be released after them.
const std::vector<Pool*>& GpuPools() {
  static const auto* const kPools = [] {
    auto* pools = new std::vector<Pool*>;
    for (size_t i = 0; Gpus().ok() && i < Gpus()->size(); ++i) {
      pools->push_back(new Pool({*Device::Parse(fmt::format("cuda:{}", i))}));
    }
    return pools;
  }();
  return *kPools;
}

Pool& PoolFor(Place place) {
  static auto* const kHost = new Pool({});
  static auto* const kPinned = new Pool({.pinned = true});
  if (place.device.is_cuda()) return *GpuPools()[place.device.index()];
  return place.pinned ? *kPinned : *kHost;
}

}  // namespace

StatusOr<Buffer> AllocateBuffer(int64_t bytes, Place place, Reuse reuse) {
  return PoolFor(place).Take(std::max<int64_t>(bytes, 1), reuse);
}

void LimitIdleHostMemory(int64_t bytes) { PoolFor({}).LimitIdle(bytes); }

StatusOr<Buffer> AllocateZeros(int64_t bytes) {
  FOREBAY_ASSIGN(Buffer buffer, AllocateBuffer(bytes, {}, Reuse::kNever));
  // A larger one is freshly mapped.
  if (bytes < kHugePage) std::fill_n(buffer.get(), bytes, std::byte{0});
  return buffer;
}

StatusOr<std::vector<Buffer>> AllocateColumns(const Schema& schema, int64_t rows, Place place,
                                              Reuse reuse) {
  const double wanted = static_cast<double>(rows) * static_cast<double>(schema.row_bytes());
  if (wanted > kLargestAllocation) {
    return Error(StatusCode::kResourceExhausted, "cannot allocate {}", FormatBytes(wanted));
  }
  int64_t bytes = 0;
  for (const Column& column : schema.columns()) bytes += RoundUp(rows * column.bytes(), kAlignment);
  FOREBAY_ASSIGN(const Buffer block, AllocateBuffer(bytes, place, reuse));
  std::vector<Buffer> columns;
  columns.reserve(schema.size());
  std::byte* next = block.get();
  for (const Column& column : schema.columns()) {
    columns.emplace_back(block, next);
    next += RoundUp(rows * column.bytes(), kAlignment);
  }
  return columns;
}

void NoteUse(const Buffer& buffer, StreamUser user) {
  Return* const note = std::get_deleter<Return>(buffer);
  if (note == nullptr) return;
  MutexLock lock(PoolMutex());
  std::vector<StreamUser>& users = note->users;
  if (std::find(users.begin(), users.end(), user) == users.end()) users.push_back(user);
}

std::vector<StreamUser> UsersOf(const Buffer& buffer) {
  const Return* const note = std::get_deleter<Return>(buffer);
  MutexLock lock(PoolMutex());
  return note == nullptr ? std::vector<StreamUser>() : note->users;
}

void NoteFiller(const Buffer& buffer, StreamUser user) {
  Return* const note = std::get_deleter<Return>(buffer);
  MutexLock lock(PoolMutex());
  if (note != nullptr) note->filler = user;
}

std::optional<StreamUser> FillerOf(const Buffer& buffer) {
  const Return* const note = std::get_deleter<Return>(buffer);
  MutexLock lock(PoolMutex());
  return note == nullptr ? std::nullopt : note->filler;
}

std::vector<MemoryUse> AcceleratorMemoryUse() {
  std::vector<MemoryUse> uses = {PoolFor({.pinned = true}).Use()};
  for (Pool* pool : GpuPools()) uses.push_back(pool->Use());
  return uses;
}

}  // namespace forebay
