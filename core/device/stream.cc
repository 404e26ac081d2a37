#include "core/device/stream.h"

#include <algorithm>
#include <map>

#include "core/device/cuda.h"

namespace forebay {
namespace {

class HostEvent final : public Event {
 public:
  Status Wait() override { return OkStatus(); }
  StatusOr<bool> Done() override { return true; }
};

class HostStream final : public Stream {
 public:
  Status Copy(std::byte* target, const std::byte* source, int64_t bytes) override {
    std::copy_n(source, bytes, target);
    return OkStatus();
  }
  Status GatherAll(std::span<const GatherStep> steps) override {
    for (const auto& [columns, plan] : steps)
      GatherOnHost(columns.data(), columns.size(), plan.data(), plan.size());
    return OkStatus();
  }
  Status Hold(std::shared_ptr<const void> /*owner*/) override { return OkStatus(); }
  StatusOr<std::unique_ptr<Event>> Record() override { return {std::make_unique<HostEvent>()}; }
  Status RecordAgain(Event& /*event*/) override { return OkStatus(); }
  Status Follow(Event& event) override { return event.Wait(); }
  Status Synchronize() override { return OkStatus(); }
};

}  // namespace

StatusOr<std::unique_ptr<Stream>> Stream::Create(Device device) {
  if (device.is_cuda()) return cuda::CreateStream(device);
  return {std::make_unique<HostStream>()};
}

StatusOr<Stream*> Stream::OfThisThread(Device gpu) {
  thread_local std::map<int, std::unique_ptr<Stream>> streams;
  std::unique_ptr<Stream>& stream = streams[gpu.index()];
  if (stream == nullptr) {
    FOREBAY_ASSIGN(stream, Create(gpu));
  }
  return stream.get();
}

Status TryKernel(Device gpu) {
  const GatherColumn nothing = {
      .source_dtype = DType::kUint8, .target_dtype = DType::kUint8, .elements = 0};
  const StatusOr<std::unique_ptr<Stream>> stream = Stream::Create(gpu);
  Status status = stream.ok() ? (*stream)->Gather({&nothing, 1}, {&kZeroRow, 1}) : stream.status();
  if (status.ok()) status = (*stream)->Synchronize();
  return Within(fmt::format("Forebay's kernel does not run on {}", gpu.Name()), status);
}

}  // namespace forebay
