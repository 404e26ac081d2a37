#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/batch.h"
#include "core/device/stream.h"
#include "server/replay/storage/lazy_bits.h"

namespace forebay::server {

// Counts the rows that one checkpoint has copied aside and not yet written.
struct SnapshotBuffer {
  bool full() const { return used >= limit; }
  // Small enough that copying one holds no call up.
  int64_t piece_bytes() const { return std::min<int64_t>(limit / 4, 1 << 20); }

  int64_t limit;
  int64_t used = 0;
};

// Rows of a live array as they were at one moment, handed out piece by piece. Each row is copied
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

  // Of the first `rows` of `live`, all of whose writes go down `stream`. `wanted` is asked once of
  // each row, at the moment when it would be copied.
  RowSnapshot(Batch live, int64_t rows, Stream& stream, SnapshotBuffer& buffer,
              std::function<bool(int64_t)> wanted);
  ~RowSnapshot();
  RowSnapshot(const RowSnapshot&) = delete;
  RowSnapshot& operator=(const RowSnapshot&) = delete;

  // Call it before the rows change. It ignores those out of range. A failure fails the snapshot,
  // not the change.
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
  Status CopyIntoOpen(std::span<const int64_t> rows);
  void CloseOpen();

  const Batch live_;
  Stream& stream_;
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
