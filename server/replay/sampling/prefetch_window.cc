#include "server/replay/sampling/prefetch_window.h"

#include <algorithm>
#include <utility>

namespace forebay::server {
namespace {

constexpr auto kPrefetchPeriod = std::chrono::milliseconds(20);
// A depth that a wait has shown to be needed is not lowered sooner.
constexpr auto kKeepDepthTime = std::chrono::seconds(5);

}  // namespace

PrefetchBounds PrefetchBounds::For(int64_t batch_bytes, int64_t batch_rows, Path path) {
  const auto batches_in = [&](int64_t mebibytes, int64_t least, int64_t most) {
    return std::clamp<int64_t>((mebibytes << 20) / batch_bytes, least, most);
  };
  // The counts are bounded too, since each batch has a fixed cost in names and shapes.
  PrefetchBounds bounds = {
      .least_depth = PrefetchWindow::kLeastDepth,
      // With fewer large ones, a round trip stands between the gathers, and copy threads idle.
      .most_depth = batches_in(4, batches_in(16, PrefetchWindow::kLeastDepth, 8), 512),
      // Through a ring a message costs the same whatever its batches' size.
      .batches_in_message = batches_in(path == Path::kMessage ? 1 : 8, 1, 256)};
  if (path != Path::kGpuRing) return bounds;
  // Each launch costs the trainer a switch between processes, which it does not report as a wait.
  // Half of the depth is drawn at a time, and the table's lock is held for all of those rows.
  bounds.least_depth = batches_in(128, PrefetchWindow::kLeastDepth, 16);
  bounds.most_depth = std::max(bounds.most_depth, bounds.least_depth);
  bounds.batches_in_message =
      std::max(bounds.batches_in_message, std::min(batches_in(64, 1, 256), (1 << 17) / batch_rows));
  return bounds;
}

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

int64_t PrefetchWindow::Open(const PrefetchBounds& bounds) {
  wanted_ = std::clamp(wanted_, bounds.least_depth, bounds.most_depth);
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
