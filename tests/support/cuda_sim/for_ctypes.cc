// Lets a Python test play the library that borrows an array through DLPack.

#include <cuda_runtime.h>

#include "tests/support/cuda_sim/cuda_sim.h"

#pragma GCC visibility push(default)
extern "C" {

cudaStream_t sim_new_stream() {
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  return stream;
}

int sim_copy(void* target, const void* source, size_t bytes, cudaStream_t stream) {
  return cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream);
}

int sim_waits() { return static_cast<int>(cuda_sim::GetCounts().waits); }

int sim_finish(cudaStream_t stream) { return cudaStreamSynchronize(stream); }
}
#pragma GCC visibility pop
