#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/data/schema.h"
#include "core/device/device.h"
#include "core/device/fences.h"

// All of these are thread-safe.
namespace forebay {

// Memory on some device. Whoever queues device work on it holds it until that work is done.
using Buffer = std::shared_ptr<std::byte>;

struct Place {
  Device device;
  // Host memory that a GPU can copy to and from asynchronously.
  bool pinned = false;
};

enum class Reuse {
  // Rounded up to a size class, and kept for the next caller when released. Calls to the driver
  // can stall every stream, so a warm process makes none.
  kPool,
  // Exactly as large as asked, and given back when released: for a table's storage.
  kNever,
};

inline constexpr int64_t kAlignment = 64;

// Uninitialised, and aligned.
StatusOr<Buffer> AllocateBuffer(int64_t bytes, Place place, Reuse reuse = Reuse::kPool);

// The most released host memory that is kept for reuse: 256 MiB until this is called.
void LimitIdleHostMemory(int64_t bytes);

// Host memory that reads as zeros. A large block becomes resident only as it is written to.
StatusOr<Buffer> AllocateZeros(int64_t bytes);

// One allocation, cut into an aligned buffer for each column.
StatusOr<std::vector<Buffer>> AllocateColumns(const Schema& schema, int64_t rows, Place place,
                                              Reuse reuse);

// Says that the stream has work on a GPU or pinned buffer, or will have. Once released, the
// allocation is not reused until all that the stream had by then is done.
void NoteUse(const Buffer& buffer, StreamUser user);
std::vector<StreamUser> UsersOf(const Buffer& buffer);
// Says that a user has been given a copy into the buffer, which other streams must follow.
void NoteFiller(const Buffer& buffer, StreamUser user);
std::optional<StreamUser> FillerOf(const Buffer& buffer);

struct MemoryUse {
  // "pinned", or a GPU's name.
  std::string kind;
  // Calls to the driver so far.
  int64_t allocations = 0;
  // In use or pooled.
  int64_t bytes = 0;
};

// Pinned memory first, then each GPU.
std::vector<MemoryUse> AcceleratorMemoryUse();

}  // namespace forebay
