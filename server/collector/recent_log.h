#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>

namespace forebay::server {

// The newest entries of an endless numbered list. Readers keep their own place in it, so any
// number may read, and a retry loses nothing.
template <typename Entry>
class RecentLog {
 public:
  explicit RecentLog(size_t capacity) : capacity_(capacity) {}

  // The entries held are numbered [first, end).
  int64_t first() const { return end_ - static_cast<int64_t>(entries_.size()); }
  int64_t end() const { return end_; }
  const Entry& at(int64_t number) const { return entries_[number - first()]; }

  // For an empty log whose earlier entries are gone.
  void StartAt(int64_t first) { end_ = first; }

  void Add(Entry entry) {
    if (entries_.size() == capacity_) entries_.pop_front();
    entries_.push_back(std::move(entry));
    ++end_;
  }

 private:
  const size_t capacity_;
  std::deque<Entry> entries_;
  int64_t end_ = 0;
};

}  // namespace forebay::server
