#pragma once

#include <memory>
#include <vector>

#include "core/device/stream.h"

namespace forebay {

// Another library's CUDA stream: a cudaStream_t, or one of DLPack's two numbers.
using ForeignStream = uintptr_t;
inline constexpr ForeignStream kLegacyStream = 1;
inline constexpr ForeignStream kPerThreadStream = 2;

struct StreamUser {
  int gpu;
  ForeignStream stream;

  bool operator==(const StreamUser&) const = default;
};

// The point that other libraries' streams must pass before released memory is free. Not
// thread-safe.
class Fences {
 public:
  Fences() = default;
  explicit Fences(std::vector<StreamUser> users) : unfenced_(std::move(users)) { Place(); }

  bool empty() const { return unfenced_.empty() && events_.empty(); }
  // Drops those that have been passed, and does not wait.
  bool Passed();
  // False if it cannot be known.
  bool Await();

 private:
  void Place();

  // A stream takes no fence while it captures a graph. A later one serves as well.
  std::vector<StreamUser> unfenced_;
  std::vector<std::unique_ptr<Event>> events_;
};

}  // namespace forebay
