#pragma once

#include <algorithm>
#include <array>
#include <atomic>

#include "core/util/clock.h"
#include "forebay/v1/status.pb.h"

namespace forebay::server {

// Counts durations by their order of magnitude, cheaply enough for every event. Thread-safe.
class DurationHistogram {
 public:
  void Add(Duration duration) {
    const auto bound = std::lower_bound(kBounds.begin(), kBounds.end(), ToSeconds(duration));
    counts_[bound - kBounds.begin()].fetch_add(1, std::memory_order_relaxed);
    ticks_.fetch_add(duration.count(), std::memory_order_relaxed);
  }

  void Describe(v1::Histogram& histogram) const {
    histogram.mutable_upper_bounds()->Assign(kBounds.begin(), kBounds.end());
    for (const std::atomic<int64_t>& count : counts_) histogram.add_counts(count);
    histogram.set_sum(ToSeconds(Duration(ticks_)));
  }

 private:
  static constexpr std::array<double, 7> kBounds = {1e-5, 1e-4, 1e-3, 0.01, 0.1, 1, 10};

  std::array<std::atomic<int64_t>, kBounds.size() + 1> counts_ = {};
  std::atomic<Duration::rep> ticks_ = 0;
};

}  // namespace forebay::server
