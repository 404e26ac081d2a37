#include "core/device/stream.h"

#include <algorithm>

#include "core/device/cuda.h"

namespace forebay {
namespace {

class HostEvent final : public Event {
 public:
  Status Wait() override { return OkStatus(); }
};

class HostStream final : public Stream {
 public:
  Status Copy(std::byte* target, const std::byte* source, int64_t bytes) override {
    std::copy_n(source, bytes, target);
    return OkStatus();
  }
  Status Gather(std::span<const GatherColumn> columns, std::span<const int64_t> plan) override {
    GatherOnHost(columns.data(), columns.size(), plan.data(), plan.size());
    return OkStatus();
  }
  Status Hold(std::shared_ptr<const void> /*owner*/) override { return OkStatus(); }
  StatusOr<std::unique_ptr<Event>> Record() override { return {std::make_unique<HostEvent>()}; }
  Status Synchronize() override { return OkStatus(); }
};

}  // namespace

StatusOr<std::unique_ptr<Stream>> Stream::Create(Device device) {
  if (device.is_cuda()) return cuda::CreateStream(device);
  return {std::make_unique<HostStream>()};
}

}  // namespace forebay
