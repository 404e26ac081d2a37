#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/util/status.h"

namespace forebay {

// In a table's options: the device that its first write comes from.
inline constexpr char kAutoDevice[] = "auto";

// A host device or a GPU of this process. Its index is always resolved, so "cuda" and "cuda:0"
// compare equal when GPU 0 is current. The default is the host.
class Device {
 public:
  Device() = default;

  // Takes "cpu", "cpu:N", "cuda" or "cuda:N". A GPU that is not here is an error that says why.
  static StatusOr<Device> Parse(std::string_view name);
  // Checks only the spelling, for a name that means another process's hardware.
  static Status CheckSpelling(std::string_view name);

  // For the index of a GPU that is known to be here.
  static Device OfGpu(int index) { return {true, index}; }

  // Processes may number the same GPUs differently, so between them one goes by its UUID.
  static std::optional<Device> WithUuid(std::string_view uuid);
  // Empty for the host.
  std::string Uuid() const;

  bool is_cuda() const { return cuda_; }
  int index() const { return index_; }
  std::string Name() const;

  bool operator==(const Device&) const = default;

 private:
  Device(bool cuda, int index) : cuda_(cuda), index_(index) {}

  bool cuda_ = false;
  int index_ = 0;
};

struct Gpu {
  std::string name;
  std::string uuid;
};

// This process's GPUs, or why it has none.
const StatusOr<std::vector<Gpu>>& Gpus();

// After some errors, such as a kernel's bad address, CUDA fails every call until the process ends.
// This is the first of them, or OK. All three are thread-safe.
Status FatalGpuError();
// `listener` is called once, by the thread that meets that error, and must not block.
void OnFatalGpuError(std::function<void()> listener);
void ReportFatalGpuError(const Status& error);

}  // namespace forebay
