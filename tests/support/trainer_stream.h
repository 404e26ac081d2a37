#pragma once

#include <cuda_runtime.h>

#include "tests/support/cuda_sim/cuda_sim.h"
#include "tests/support/testing.h"

namespace forebay {

// A trainer's own stream on the simulator, with pinned memory to copy to and from.
class TrainerStream {
 public:
  TrainerStream() { cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking); }
  ~TrainerStream() { cudaStreamDestroy(stream_); }

  ForeignStream handle() const { return reinterpret_cast<ForeignStream>(stream_); }
  int64_t& value() const { return *reinterpret_cast<int64_t*>(pinned_.get()); }
  void QueueRead(const Batch& batch) const { Copy(&value(), batch.data<int64_t>("id"), 8); }
  void QueueWrite(const Batch& batch) const { Copy(batch.data<int64_t>("id"), &value(), 8); }
  // As the trainer's kernels would, with no word to Forebay. `to` has some of the columns.
  void QueueCopy(const Batch& from, const Batch& to) const {
    for (size_t i = 0; i < to.schema().size(); ++i)
      Copy(to.data(i), from.data<std::byte>(to.schema()[i].name), to.bytes(i));
  }
  void SetCapturing(bool capturing) const { cuda_sim::SetCapturing(stream_, capturing); }
  void SetStalled(bool stalled) const { cuda_sim::SetStalled(stream_, stalled); }
  void Finish() const { cudaStreamSynchronize(stream_); }

 private:
  void Copy(void* to, const void* from, size_t bytes) const {
    cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_);
  }

  cudaStream_t stream_ = nullptr;
  Buffer pinned_ = Must(AllocateBuffer(sizeof(int64_t), {.pinned = true}));
};

inline Device FirstGpu() { return Device::OfGpu(0); }

inline Batch RoomOnGpu(const Batch& like) {
  const Batch columns = like.Select([](const Column& c) { return c.name != column::kKey; });
  return Must(Batch::Allocate(columns.shared_schema(), like.shape(), {FirstGpu()}));
}

// Memory that Forebay has never seen, as torch's is.
inline Batch AsForeign(const Batch& on_gpu) {
  std::vector<Array> arrays;
  for (size_t i = 0; i < on_gpu.schema().size(); ++i)
    arrays.push_back({on_gpu.schema()[i], std::span(on_gpu.data(i), on_gpu.bytes(i))});
  return Must(Batch::View(on_gpu.shape(), arrays, on_gpu.device()));
}

inline Batch PrioritiesOnGpu(const std::vector<float>& values) {
  return Must(
      Must(Batch::FromArrays({std::ssize(values)}, {Array::Of("p", values)})).To(FirstGpu()));
}

}  // namespace forebay
