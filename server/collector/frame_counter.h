#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace forebay::server {

// The frames of one synchronous round, from all workers. Not thread-safe.
class FrameCounter {
 public:
  // The factor undoes rounding such as 0.07 * 100 = 7.000000000000001.
  FrameCounter(int64_t frames_per_batch, double threshold)
      : target_(std::max<int64_t>(
            1, std::llround(
                   std::ceil(threshold * static_cast<double>(frames_per_batch) * (1 - 1e-15))))) {}

  void Add(int64_t frames) { frames_ += frames; }
  int64_t frames() const { return frames_; }
  int64_t missing() const { return std::max<int64_t>(0, target_ - frames_); }

 private:
  int64_t target_;
  int64_t frames_ = 0;
};

}  // namespace forebay::server
