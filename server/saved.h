#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "core/batch.h"
#include "server/id_allocator.h"

// What checkpoint/ shares with the parts that save themselves: the services, which have their own
// locks, and a table's index, whose saved form also serves a change of capacity.
namespace forebay::v1 {
class SavedCatalog;
class SavedContents;
class SavedImageRing;
class SavedPiece;
}  // namespace forebay::v1

namespace forebay::server {

// A checksum shows only that a file is as it was written, so all that is read from it is checked.
inline Status Sound(bool holds, std::string_view what) {
  return holds ? OkStatus() : Error(StatusCode::kDataLoss, "{} cannot be right", what);
}

// The host batches that a checkpoint refers to by number. They never change, so they are shared
// in their domains and encoded outside them.
class Attachments {
 public:
  // `fill`, if any, writes its values when they are taken.
  int64_t Add(Batch batch, std::function<void()> fill = nullptr) {
    if (fill) fills_.push_back(std::move(fill));
    batches_.push_back(std::move(batch));
    return std::ssize(batches_) - 1;
  }

  StatusOr<Batch> Get(int64_t number) const {
    FOREBAY_TRY(Sound(number >= 0 && number < std::ssize(batches_), "an attachment's number"));
    return batches_[number];
  }

  std::vector<Batch> Take() {
    for (const auto& fill : std::exchange(fills_, {})) fill();
    return std::move(batches_);
  }

 private:
  std::vector<Batch> batches_;
  std::vector<std::function<void()>> fills_;
};

struct Restoring {
  // Where a counter that was saved at `next` goes on.
  int64_t Next(IdAllocator::Kind kind, int64_t next) const {
    return crash ? std::max(next, (*crash)[kind]) : next;
  }

  const Attachments& attachments;
  // The floors, if the daemon may have gone on after the checkpoint.
  std::optional<IdAllocator::Marks> crash;
};

}  // namespace forebay::server
