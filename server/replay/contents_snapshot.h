#pragma once

#include <deque>

#include "server/replay/contents.h"
#include "server/replay/storage/row_snapshot.h"

namespace forebay::server {

// A table's contents as they were when it was made, while they go on changing. There is one at a
// time, and the contents outlive it. Not thread-safe.
class ContentsSnapshot {
 public:
  // Fills `saved` with all but the arrays and the tails.
  ContentsSnapshot(Contents& contents, SnapshotBuffer& buffer, v1::SavedContents& saved);
  ~ContentsSnapshot();
  ContentsSnapshot(const ContentsSnapshot&) = delete;
  ContentsSnapshot& operator=(const ContentsSnapshot&) = delete;

  // The slots, which must be swept first; the frames; and then each ring's images.
  std::deque<RowSnapshot>& arrays() { return arrays_; }

  // Call it once. It needs no lock.
  void SaveTails(v1::SavedContents& saved) { std::exchange(tails_, {}).Save(saved); }

  // For Contents.
  void BeforeFrames(std::span<const int64_t> slots) { arrays_[1].Keep(slots); }
  void BeforeImagesOf(int64_t frames);
  bool holds_writes() const;

 private:
  Contents& contents_;
  const SnapshotBuffer& buffer_;
  const std::unique_ptr<Stream> host_ = *Stream::Create(Device());
  // By slot, whether it had a frame. It is known once the slot is copied, which is before any write
  // can reach that frame.
  LazyBits had_frame_;
  std::deque<RowSnapshot> arrays_;
  Links::Tails tails_;
};

}  // namespace forebay::server
