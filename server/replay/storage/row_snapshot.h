#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "server/replay/storage/lazy_bits.h"
#include "server/replay/storage/row_store.h"

namespace forebay::server {

// Counts the rows that one checkpoint has copied aside and not yet written. The tables of all
// domains share it.
struct SnapshotBuffer {
  bool full() const { return used >= limit; }
  // Small enough that copying one holds no call up.
  int64_t piece_bytes() const { return std::min<int64_t>(limit / 4, 1 << 20); }

  int64_t limit;
  std::atomic<int64_t> used = 0;
};

// Rows of a live store as they were at one moment, handed out piece by piece. Each row is copied
// once: just before it first changes, or when the sweep reaches it. Not thread-safe.
class RowSnapshot {
 public:
  struct Piece {
    // The first row of each run, then its length.
    std::vector<int64_t> runs;
    // On the host. They may be read, on any thread, once `filled` is done.
    Batch values;
    std::unique_ptr<Event> filled;
  };

  // Of the first `rows` of `live`, whose work goes through `queue`. `wanted` is asked once of
  // each row, at the moment when it would be copied.
  RowSnapshot(RowStore& live, int64_t rows, CopyQueue& queue, SnapshotBuffer& buffer,
              std::function<bool(int64_t)> wanted);
  ~RowSnapshot();
  RowSnapshot(const RowSnapshot&) = delete;
  RowSnapshot& operator=(const RowSnapshot&) = delete;

  // Call it before the rows change, whose work then starts the copy. It ignores rows out of range.
  // A failure fails the snapshot, not the change.
  void Keep(std::span<const int64_t> rows);

  bool has_full_piece() const { return !full_.empty(); }
  bool done() const {
    return sweep_ == std::ssize(copied_) && full_.empty() && filled_ == 0 && status_.ok();
  }
  // A full piece if there is one, and otherwise what a short sweep finds, which may be nothing.
  StatusOr<std::optional<Piece>> Next();

 private:
  bool Claim(int64_t row);
  Status Append(std::span<const int64_t> rows);
  void CloseOpen();

  RowStore& live_;
  CopyQueue& queue_;
  SnapshotBuffer& buffer_;
  const std::function<bool(int64_t)> wanted_;
  const int64_t piece_rows_;
  LazyBits copied_;
  int64_t sweep_ = 0;
  std::deque<Piece> full_;
  Piece open_;
  int64_t filled_ = 0;
  // Only to spare Keep and Next an allocation.
  std::vector<int64_t> claimed_;
  Status status_;
};

}  // namespace forebay::server
