#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/status.h"

namespace forebay {

// A host device or a GPU of this process. Its index is always resolved, so "cuda" and "cuda:0"
// compare equal when GPU 0 is current. The default is the host.
class Device {
 public:
  Device() = default;

  // Takes "cpu", "cpu:N", "cuda" or "cuda:N". A GPU that is not here is an error that says why.
  static StatusOr<Device> Parse(std::string_view name);
  // Checks only the spelling, for a name that means another process's hardware.
  static Status CheckSpelling(std::string_view name);

  bool is_cuda() const { return cuda_; }
  int index() const { return index_; }
  std::string Name() const;

  bool operator==(const Device&) const = default;

 private:
  Device(bool cuda, int index) : cuda_(cuda), index_(index) {}

  bool cuda_ = false;
  int index_ = 0;
};

// The names of this process's GPUs, or why it has none.
const StatusOr<std::vector<std::string>>& Gpus();

}  // namespace forebay
