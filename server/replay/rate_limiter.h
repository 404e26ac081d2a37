#pragma once

#include <cstdint>
#include <optional>

namespace forebay::server {

struct RateLimit {
  bool operator==(const RateLimit&) const = default;

  double samples_per_insert = 1;
  double tolerance = 0;
};

// Keeps sampling and writing in step, through the balance
//   d = samples_per_insert * (inserted - min_size) - sampled.
// A call is admitted on the balance before it, whatever its size, so one side can always move.
// Not thread-safe.
class RateLimiter {
 public:
  RateLimiter(int64_t min_size, std::optional<RateLimit> limit)
      : min_size_(min_size), limit_(limit) {}

  const std::optional<RateLimit>& limit() const { return limit_; }
  // A new limit governs what follows: the balance carries over, cut to the new tolerance.
  // Applying a new rate to all past inserts would block one side for as long as the run has lasted.
  void SetLimit(std::optional<RateLimit> limit, int64_t min_size);

  // `size` is the table's.
  bool AdmitsWrite(int64_t size) const;
  // How many samples of `frames` would be admitted one after another, up to `wanted`.
  int64_t AdmittedSamples(int64_t size, int64_t frames, int64_t wanted) const;

  void CountInserted(int64_t frames) { inserted_ += frames; }
  // Negative for a refund.
  void CountSampled(int64_t frames) { sampled_ += frames; }

  // Needs a limit.
  double Balance() const;
  int64_t inserted() const { return inserted_; }

 private:
  friend class TableCodec;

  int64_t min_size_;
  std::optional<RateLimit> limit_;
  int64_t inserted_ = 0;
  int64_t sampled_ = 0;
  double offset_ = 0;
};

}  // namespace forebay::server
