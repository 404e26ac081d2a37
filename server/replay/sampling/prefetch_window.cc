#include "server/replay/sampling/prefetch_window.h"

#include <algorithm>
#include <utility>

namespace forebay::server {
namespace {

constexpr auto kPrefetchPeriod = std::chrono::milliseconds(20);
// A depth that a wait has shown to be needed is not lowered sooner.
constexpr auto kKeepDepthTime = std::chrono::seconds(5);

}  // namespace

PrefetchWindow::PrefetchWindow(Table& table, const Scheduler& clock,
                               std::optional<int64_t> fixed_depth)
    : table_(table),
      clock_(clock),
      fixed_depth_(fixed_depth),
      announced_(fixed_depth.value_or(kLeastDepth)),
      period_start_(clock.now()) {}

bool PrefetchWindow::stale() const {
  if (unused_.empty() || table_.options().has_max_times_sampled()) return false;
  // A dropped batch may be too late to rejoin its pass, so the whole table must have left since.
  const bool in_passes = table_.kinds().sampler == SelectorKind::kWithoutReplacement;
  const Unused& drawn = in_passes ? unused_.back() : unused_.front();
  const int64_t arrived = table_.inserted() - drawn.inserted;
  const int64_t departed = drawn.size + arrived - table_.size();
  return (in_passes ? departed : 4 * std::max(arrived, departed)) >= drawn.size;
}

int64_t PrefetchWindow::Open(int64_t limit) {
  wanted_ = std::min(wanted_, limit);
  announced_ = fixed_depth_.value_or(wanted_);
  // Few at first: the first comes sooner, and one that is kept holds no large block with it.
  return std::clamp<int64_t>(announced_ - std::ssize(unused_), 1, sent_ + 1);
}

void PrefetchWindow::Add(int64_t frames) {
  if (!unused_.empty()) table_.admission().CountPrefetched(frames);
  unused_.push_back({frames, table_.inserted(), table_.size()});
  ++sent_;
}

void PrefetchWindow::PopOldest() {
  unused_.pop_front();
  if (!unused_.empty()) table_.admission().CountPrefetched(-unused_.front().frames);
}

void PrefetchWindow::Report(int64_t consumed, bool waited) {
  const int64_t before = consumed_;
  for (; consumed_ < consumed && !unused_.empty(); ++consumed_) PopOldest();
  Adapt(consumed_ - before, !std::exchange(held_back_, false) && waited);
}

void PrefetchWindow::Adapt(int64_t used, bool waited) {
  const Time now = clock_.now();
  used_in_period_ += used;
  used_since_doubling_ += used;
  if (const Duration period = now - period_start_; period >= kPrefetchPeriod) {
    const int64_t needed = used_in_period_ * kPrefetchPeriod / period;
    const int64_t least = now < keep_depth_until_ ? wanted_ : wanted_ / 2;
    wanted_ = std::max({needed, least, kLeastDepth});
    period_start_ = now;
    used_in_period_ = 0;
  }
  wanted_ = std::max(wanted_, used_in_period_);
  // The wait for the very first batch shows nothing.
  if (waited && used_since_doubling_ > announced_) {
    wanted_ = std::max(wanted_, 2 * announced_);
    used_since_doubling_ = 0;
    keep_depth_until_ = now + kKeepDepthTime;
  }
}

int64_t PrefetchWindow::Forget() {
  int64_t frames = 0;
  for (; !unused_.empty(); PopOldest()) frames += unused_.front().frames;
  wanted_ = kLeastDepth;
  used_in_period_ = used_since_doubling_ = 0;
  return frames;
}

}  // namespace forebay::server
