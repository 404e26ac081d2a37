#include "server/replay/rate_limiter.h"

#include <algorithm>
#include <cmath>

#include "forebay/v1/checkpoint.pb.h"
#include "server/checks.h"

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

void RateLimiter::Save(v1::SavedRateLimiter& saved) const {
  if (limit_) {
    saved.set_samples_per_insert(limit_->samples_per_insert);
    saved.set_tolerance(limit_->tolerance);
  }
  saved.set_inserted(inserted_);
  saved.set_sampled(sampled_);
  saved.set_offset(offset_);
}

Status RateLimiter::Restore(const v1::SavedRateLimiter& saved) {
  limit_.reset();
  if (saved.has_samples_per_insert()) {
    FOREBAY_TRY(Positive("samples_per_insert", saved.samples_per_insert()));
    FOREBAY_TRY(InRange("tolerance", saved.tolerance(), 0, kMaxCount * kMaxCount));
    limit_ = {saved.samples_per_insert(), saved.tolerance()};
  }
  inserted_ = saved.inserted();
  sampled_ = saved.sampled();
  offset_ = saved.offset();
  return Sound(std::isfinite(offset_), "the rate limit's balance");
}

}  // namespace forebay::server
