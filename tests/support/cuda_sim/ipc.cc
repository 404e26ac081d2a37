// Memory and events across processes. A handle names a memfd of the exporter's.

#include <fcntl.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "tests/support/cuda_sim/runtime.h"

namespace cuda_sim {
namespace {

struct Handle {
  pid_t pid;
  int fd;
  int gpu;
  // Of memory; or the number of an event's notice.
  size_t bytes;
};

// One for each process that exports events. Notices are not reused.
struct Board {
  static constexpr size_t kNotices = 1 << 16;

  // Posted after a notice is marked as wanted.
  sem_t doorbell;
  EventNotice notices[kNotices];
};

bool MapAt(void* address, size_t bytes, int fd) {
  return mmap(address, bytes, PROT_NONE, MAP_SHARED | MAP_FIXED, fd, 0) != MAP_FAILED;
}

Board* MapBoard(int fd) {
  return static_cast<Board*>(
      mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
}

// Runs the work that other processes wait for, and no more.
[[noreturn]] void AnswerDoorbell(Board* board) {
  for (;;) {
    sem_wait(&board->doorbell);
    const Locked runtime;
    for (cudaEvent_t event : runtime->exported_events) {
      if (event->notice->wanted.exchange(false) && event->queue != nullptr) {
        event->queue->RunUntil(event->position);
      }
    }
  }
}

struct OwnBoard {
  OwnBoard() {
    if (ftruncate(fd, sizeof(Board)) != 0) std::abort();
    board = MapBoard(fd);
    sem_init(&board->doorbell, /*pshared=*/1, 0);
    std::thread(AnswerDoorbell, board).detach();
  }

  int fd = memfd_create("cuda-sim-events", MFD_CLOEXEC);
  Board* board;
  size_t used = 0;
};

template <typename Opaque>
Handle Read(const Opaque& opaque) {
  Handle handle = {};
  std::memcpy(&handle, opaque.reserved, sizeof(handle));
  return handle;
}

cudaError_t OpenFile(const Handle& handle, int& fd) {
  if (handle.pid == getpid()) return Fail(cudaErrorDeviceUninitialized);
  const std::string path =
      "/proc/" + std::to_string(handle.pid) + "/fd/" + std::to_string(handle.fd);
  fd = open(path.c_str(), O_RDWR | O_CLOEXEC);
  return fd < 0 ? Fail(cudaErrorMapBufferObjectFailed) : cudaSuccess;
}

}  // namespace

cudaError_t QueryImported(cudaEvent_t event) {
  EventNotice& notice = *event->notice;
  if (notice.destroyed) return Fail(cudaErrorInvalidResourceHandle);
  if (notice.completed == notice.recorded) return cudaSuccess;
  if (!notice.wanted.exchange(true)) sem_post(&static_cast<Board*>(event->board.get())->doorbell);
  return Fail(cudaErrorNotReady);
}

}  // namespace cuda_sim

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* memory) {
  const cuda_sim::Locked runtime;
  CUDA_SIM_TRY(runtime->Admit("cudaIpcGetMemHandle"));
  cuda_sim::Allocation* const found = runtime->Find(memory);
  // A smaller allocation would share its block with others, which would be exposed too.
  if (found == nullptr || found->start != memory || found->device == cuda_sim::kPinned ||
      found->imported || found->bytes % (2 << 20) != 0) {
    return cuda_sim::Fail(cudaErrorInvalidValue);
  }
  if (found->fd < 0) {
    found->fd = memfd_create("cuda-sim-memory", MFD_CLOEXEC);
    found->Expose(true);
    if (write(found->fd, memory, found->bytes) != static_cast<ssize_t>(found->bytes) ||
        !cuda_sim::MapAt(memory, found->bytes, found->fd)) {
      std::abort();
    }
  }
  const cuda_sim::Handle made = {getpid(), found->fd, runtime->first_gpu + found->device,
                                 found->bytes};
  std::memcpy(handle->reserved, &made, sizeof(made));
  return cudaSuccess;
}

cudaError_t cudaIpcOpenMemHandle(void** memory, cudaIpcMemHandle_t handle, unsigned flags) {
  const cuda_sim::Locked runtime;
  CUDA_SIM_TRY(runtime->AdmitUnsafe("cudaIpcOpenMemHandle"));
  const cuda_sim::Handle given = cuda_sim::Read(handle);
  if (flags != cudaIpcMemLazyEnablePeerAccess ||
      given.gpu != runtime->first_gpu + cuda_sim::current_device) {
    return cuda_sim::Fail(cudaErrorInvalidValue);
  }
  int fd = -1;
  CUDA_SIM_TRY(cuda_sim::OpenFile(given, fd));
  cuda_sim::Allocation allocation = {
      .bytes = given.bytes, .device = cuda_sim::current_device, .imported = true};
  *memory = allocation.start = cuda_sim::Reserve(allocation);
  if (*memory == nullptr || !cuda_sim::MapAt(*memory, given.bytes, fd)) std::abort();
  close(fd);
  runtime->allocations[allocation.start] = allocation;
  ++runtime->counts.imports;
  return cudaSuccess;
}

cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t* handle, cudaEvent_t event) {
  const cuda_sim::Locked runtime;
  CUDA_SIM_TRY(runtime->Admit("cudaIpcGetEventHandle"));
  if (!event->interprocess) return cuda_sim::Fail(cudaErrorInvalidResourceHandle);
  static auto* const kOwn = new cuda_sim::OwnBoard;
  if (kOwn->used == cuda_sim::Board::kNotices) return cuda_sim::Fail(cudaErrorMemoryAllocation);
  const cuda_sim::Handle made = {getpid(), kOwn->fd, runtime->first_gpu + event->device,
                                 kOwn->used++};
  event->notice = &kOwn->board->notices[made.bytes];
  runtime->exported_events.insert(event);
  std::memcpy(handle->reserved, &made, sizeof(made));
  return cudaSuccess;
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t* event, cudaIpcEventHandle_t handle) {
  const cuda_sim::Locked runtime;
  CUDA_SIM_TRY(runtime->Admit("cudaIpcOpenEventHandle"));
  const cuda_sim::Handle given = cuda_sim::Read(handle);
  int fd = -1;
  CUDA_SIM_TRY(cuda_sim::OpenFile(given, fd));
  cuda_sim::Board* const board = cuda_sim::MapBoard(fd);
  close(fd);
  *event = new SimulatedEvent{
      .device = cuda_sim::current_device,
      .notice = &board->notices[given.bytes],
      .board = {board, [](void* mapped) { munmap(mapped, sizeof(cuda_sim::Board)); }}};
  ++runtime->counts.imports;
  return cudaSuccess;
}
