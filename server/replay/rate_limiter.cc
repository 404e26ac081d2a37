#include "server/replay/rate_limiter.h"

#include <algorithm>
#include <cmath>

namespace forebay::server {

void RateLimiter::SetLimit(std::optional<RateLimit> limit, int64_t min_size) {
  const double before = limit_ && inserted_ >= min_size_ ? Balance() : 0;
  limit_ = limit;
  min_size_ = min_size;
  // While min_size is yet to be reached, the balance is due to be 0 there.
  offset_ = static_cast<double>(sampled_);
  if (limit && inserted_ >= min_size_) {
    offset_ += std::clamp(before, -limit->tolerance, limit->tolerance) - Balance();
  }
}

bool RateLimiter::AdmitsWrite(int64_t size) const {
  return !limit_ || size < min_size_ || Balance() <= limit_->tolerance;
}

int64_t RateLimiter::AdmittedSamples(int64_t size, int64_t frames, int64_t wanted) const {
  if (size < min_size_) return 0;
  if (!limit_) return wanted;
  const double admitted =
      std::floor((Balance() + limit_->tolerance) / static_cast<double>(frames)) + 1;
  return static_cast<int64_t>(std::clamp(admitted, 0.0, static_cast<double>(wanted)));
}

double RateLimiter::Balance() const {
  return limit_->samples_per_insert * static_cast<double>(inserted_ - min_size_) -
         static_cast<double>(sampled_) + offset_;
}

}  // namespace forebay::server
