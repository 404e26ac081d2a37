#pragma once

#include <deque>
#include <optional>

#include "server/replay/table.h"

namespace forebay::server {

// What a stream's batches and their way to the client allow.
struct PrefetchBounds {
  enum class Path { kMessage, kHostRing, kGpuRing };
  static PrefetchBounds For(int64_t batch_bytes, int64_t batch_rows, Path path);

  // For a stream whose client has not fixed the depth.
  int64_t least_depth;
  int64_t most_depth;
  // They share one gather.
  int64_t batches_in_message;
};

// The batches that one stream has drawn ahead of its trainer: how many there may be, and whether
// they are still fresh.
//
// Unless the client has fixed the depth, it starts at its least and follows what the trainer uses
// in 20 ms. It also doubles when the trainer waits for a batch that the table did not hold back, as
// it does on a slow network. Not thread-safe.
class PrefetchWindow {
 public:
  static constexpr int64_t kLeastDepth = 2;

  // Both references outlive the window.
  PrefetchWindow(Table& table, const Scheduler& clock, std::optional<int64_t> fixed_depth);
  ~PrefetchWindow() { Forget(); }
  PrefetchWindow(const PrefetchWindow&) = delete;
  PrefetchWindow& operator=(const PrefetchWindow&) = delete;

  // The client has no batch left, as far as it has said.
  bool empty() const { return unused_.empty(); }
  int64_t consumed() const { return consumed_; }
  // Those and the unused ones.
  int64_t drawn() const { return consumed_ + std::ssize(unused_); }
  bool full() const { return std::ssize(unused_) >= announced_; }
  // Whether a quarter of the table has changed since the oldest unused batch was drawn.
  bool stale() const;

  int64_t MaxDepth(const PrefetchBounds& bounds) const {
    return fixed_depth_.value_or(bounds.most_depth);
  }
  // How many batches to draw now: at least one, whose message tells the client the new depth().
  int64_t Open(const PrefetchBounds& bounds);
  int64_t depth() const { return announced_; }
  void Add(int64_t frames);

  // The table has made the stream wait, which a greater depth would not help.
  void NoteHeldBack() { held_back_ = true; }
  // As in v1::StreamSamplesRequest.
  void Report(int64_t consumed, bool waited);
  // Forgets the unused batches, and returns their frames.
  int64_t Forget();

 private:
  struct Unused {
    int64_t frames;
    // The table's, when the batch was drawn.
    int64_t inserted;
    int64_t size;
  };

  void PopOldest();
  void Adapt(int64_t used, bool waited);

  Table& table_;
  const Scheduler& clock_;
  const std::optional<int64_t> fixed_depth_;
  // The first is the stream's own turn. The table counts the others as prefetched.
  std::deque<Unused> unused_;
  int64_t consumed_ = 0;
  int64_t sent_ = 0;
  // The client reports by the depth that it last heard, so a new one applies from the next message.
  int64_t announced_;
  int64_t wanted_ = kLeastDepth;

  Time period_start_;
  int64_t used_in_period_ = 0;
  int64_t used_since_doubling_ = 0;
  Time keep_depth_until_;
  bool held_back_ = false;
};

}  // namespace forebay::server
