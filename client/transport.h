#pragma once

#include <array>
#include <cstdint>
#include <string>

// How samples and collector batches reach this process. Their values are the same either way.
namespace forebay {

enum class TransportChoice {
  // The same-host path where it works, and otherwise gRPC.
  kAuto,
  // The same-host path, or an error that says why not. CUDA IPC may still give way to shared
  // memory.
  kShared,
  kGrpc,
};

enum class Transport { kGrpc, kSharedMemory, kCudaIpc };

inline constexpr std::array kTransports = {Transport::kGrpc, Transport::kSharedMemory,
                                           Transport::kCudaIpc};

constexpr const char* NameOf(Transport transport) {
  return std::array{"grpc", "shared_memory", "cuda_ipc"}[static_cast<size_t>(transport)];
}

struct TransportStatus {
  int64_t Batches(Transport by) const { return batches[static_cast<size_t>(by)]; }

  // Of the last batch that arrived. Before any, what connecting found.
  Transport transport = Transport::kGrpc;
  // Why it was not a faster one, if one could have served.
  std::string reason;
  // So far, prefetched ones included.
  std::array<int64_t, kTransports.size()> batches = {};
  // Host batches that were copied out of shared memory, since so many others were held.
  int64_t copied = 0;
};

}  // namespace forebay
