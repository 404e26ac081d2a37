#pragma once

#include <algorithm>
#include <array>

#include "core/util/clock.h"
#include "forebay/v1/status.pb.h"

namespace forebay::server {

// Counts durations by their order of magnitude, cheaply enough for every event. Not thread-safe.
class DurationHistogram {
 public:
  void Add(Duration duration) {
    const double seconds = ToSeconds(duration);
    ++counts_[std::lower_bound(kBounds.begin(), kBounds.end(), seconds) - kBounds.begin()];
    sum_ += seconds;
  }

  void Describe(v1::Histogram& histogram) const {
    histogram.mutable_upper_bounds()->Assign(kBounds.begin(), kBounds.end());
    histogram.mutable_counts()->Assign(counts_.begin(), counts_.end());
    histogram.set_sum(sum_);
  }

 private:
  static constexpr std::array<double, 7> kBounds = {1e-5, 1e-4, 1e-3, 0.01, 0.1, 1, 10};

  std::array<int64_t, kBounds.size() + 1> counts_ = {};
  double sum_ = 0;
};

}  // namespace forebay::server
