#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <memory>

namespace forebay::server {

// The newest entries of an endless numbered list. Readers keep their own place in it, so any
// number may read, and a retry loses nothing. A copy is cheap, since it shares the entries: it must
// not be added to, and may be read on another thread while the original is.
template <typename Entry>
class RecentLog {
 public:
  explicit RecentLog(int64_t capacity) : capacity_(capacity) {}

  // The entries held are numbered [first, end).
  int64_t first() const { return std::max(base_, end_ - capacity_); }
  int64_t end() const { return end_; }
  const Entry& at(int64_t number) const {
    return (*blocks_[(number - base_) / kBlock])[(number - base_) % kBlock];
  }

  // For an empty log whose earlier entries are gone.
  void StartAt(int64_t first) { base_ = end_ = first; }

  void Add(Entry entry) {
    const int64_t place = (end_++ - base_) % kBlock;
    if (place == 0) blocks_.push_back(std::make_shared<std::array<Entry, kBlock>>());
    (*blocks_.back())[place] = std::move(entry);
    if (first() - base_ < kBlock) return;
    blocks_.pop_front();
    base_ += kBlock;
  }

 private:
  static constexpr int64_t kBlock = 128;

  const int64_t capacity_;
  std::deque<std::shared_ptr<std::array<Entry, kBlock>>> blocks_;
  // The number of the first block's first entry.
  int64_t base_ = 0;
  int64_t end_ = 0;
};

}  // namespace forebay::server
