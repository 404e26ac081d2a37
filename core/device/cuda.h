#pragma once

#include <array>
#include <memory>
#include <vector>

#include "core/device/memory.h"
#include "core/device/row_hash.h"
#include "core/device/stream.h"

// The seam to CUDA. Each executable links one implementation: cuda_*.cc, or no_cuda.cc when there
// is no toolkit. All are thread-safe and leave the caller's current device as it was. They make
// no context on a GPU that was not named.
namespace forebay::cuda {

// At least one, or why there is none.
StatusOr<std::vector<Gpu>> ListDevices();
StatusOr<int> CurrentDevice();

StatusOr<void*> AllocateOnDevice(int device, size_t bytes);
void FreeOnDevice(int device, void* memory);
// That takes some GPU's context: of one that is in use here, or else of the current one.
StatusOr<void*> AllocatePinned(size_t bytes);
void FreePinned(void* memory);

StatusOr<std::unique_ptr<Stream>> CreateStream(Device device);
// Another library's stream, for work that is queued now. It is refused while it captures a graph.
StatusOr<std::unique_ptr<Stream>> BorrowStream(StreamUser user);
// As Stream's Record and Follow. A stream that is capturing a graph is left alone, with an error.
StatusOr<std::unique_ptr<Event>> RecordOn(StreamUser user);
Status MakeFollow(StreamUser user, Event& event);

// Queues the work on a stream of a GPU.
Status HashRowsOn(Stream& stream, const RowHashing& work);

// Lets one other process open memory or an event. It must close them before they are destroyed.
using IpcHandle = std::array<std::byte, 64>;

// `memory` is the start of an allocation, all of which is exposed.
Status ExportMemory(int device, void* memory, IpcHandle& handle);
StatusOr<Buffer> ImportMemory(int device, const IpcHandle& handle);
// A new event, which counts as done until it is recorded.
StatusOr<std::unique_ptr<Event>> ExportEvent(int device, IpcHandle& handle);
StatusOr<std::unique_ptr<Event>> ImportEvent(int device, const IpcHandle& handle);

}  // namespace forebay::cuda
