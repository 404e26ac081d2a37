#include "server/id_allocator.h"

#include <algorithm>

#include "core/data/schema.h"
#include "forebay/v1/checkpoint.pb.h"

namespace forebay::server {
namespace {

// Each lasts for minutes at the least, since all calls wait while the next is reserved.
constexpr IdAllocator::Marks kBlocks = {int64_t{1} << 37, 100'000'000, 1'000'000, 1'000};
constexpr IdAllocator::Marks kHighestMarks = {int64_t{1} << 61, int64_t{1} << 60, int64_t{1} << 60,
                                              int64_t{1} << 30};
// The manifest has a fixed size.
constexpr size_t kMaxNames = 4000;
// Far above the keys of older state directories, which count from 0.
constexpr int64_t kLowestKey = int64_t{1} << 59;
// A key's low bits count its table's frames from 0, which helps whoever debugs.
constexpr int64_t kKeyAlignment = 1 << 24;

int64_t RandomFirstKey() { return kLowestKey + Random(FreshSeed()).Below(kLowestKey); }

}  // namespace

IdAllocator::IdAllocator() { floors_[kKey] = claimed_[kKey] = ceilings_[kKey] = RandomFirstKey(); }

Status IdAllocator::Resume(const v1::Reservations& stored, bool crashed, int64_t blocks_unknown) {
  if (stored.floors_size() != std::ssize(floors_) ||
      stored.ceilings_size() != std::ssize(floors_) ||
      stored.names_size() > static_cast<int>(kMaxNames)) {
    return absl::DataLossError("its reserved numbers are malformed");
  }
  for (int kind = 0; kind < std::ssize(floors_); ++kind) {
    if (stored.floors(kind) < 0 || stored.floors(kind) > stored.ceilings(kind) ||
        stored.ceilings(kind) > kHighestMarks[kind]) {
      return absl::DataLossError("its reserved numbers are out of range");
    }
    ceilings_[kind] = stored.ceilings(kind) + blocks_unknown * kBlocks[kind];
    claimed_[kind] = floors_[kind] = crashed ? ceilings_[kind] : stored.floors(kind);
  }
  claimed_[kKey] = ceilings_[kKey] >= kLowestKey ? ceilings_[kKey] : RandomFirstKey();
  lost_keys_ = crashed ? KeyRange{stored.floors(kKey), floors_[kKey]} : KeyRange();
  lineage_ = stored.lineage();
  names_.assign(stored.names().begin(), stored.names().end());
  names_overflowed_ = stored.names_overflowed() || blocks_unknown > 0;
  names_at_crash_ = crashed ? std::ssize(names_) : stored.names_at_crash();
  overflowed_at_crash_ = crashed ? names_overflowed_ : stored.overflowed_at_crash();
  return OkStatus();
}

Status IdAllocator::StoreWith(Store store) {
  store_ = std::move(store);
  return Reserve();
}

Status IdAllocator::Reserve() {
  IdAllocator next = *this;
  for (size_t kind = 0; kind < ceilings_.size(); ++kind) {
    // Keys are claimed a block at a time already. The 1 makes every crash change History().
    const int64_t wanted =
        kind == kKey ? claimed_[kind] + 1 : RoundUp(claimed_[kind] + kBlocks[kind], kBlocks[kind]);
    next.ceilings_[kind] = std::max(ceilings_[kind], wanted);
  }
  v1::Reservations reservations;
  next.Save(reservations);
  FOREBAY_TRY(Within("cannot reserve ids", store_(reservations)));
  ceilings_ = next.ceilings_;
  return OkStatus();
}

StatusOr<KeyRange> IdAllocator::TakeKeys() {
  const int64_t first = RoundUp(std::max(claimed_[kKey], ceilings_[kKey]), kKeyAlignment);
  const KeyRange range = {first, first + kBlocks[kKey]};
  if (range.end >= kHighestMarks[kKey]) {
    return absl::ResourceExhaustedError(
        "the daemon has used up its keys, on millions of tables; start one with a new state_dir");
  }
  if (const Status claimed = Claim(kKey, range.end); !claimed.ok()) {
    claimed_[kKey] = first;
    return claimed;
  }
  ceilings_[kKey] = std::max(ceilings_[kKey], range.end);
  return range;
}

void IdAllocator::NoteCheckpoint(const v1::Reservations& saved) {
  if (saved.ceilings_size() > kKey) {
    lost_keys_.first = std::clamp<int64_t>(saved.ceilings(kKey), 0, lost_keys_.end);
  }
}

StatusOr<IdAllocator::Marks> IdAllocator::FloorsFor(std::string_view kind, std::string_view name) {
  const uint64_t hash = MixText(MixText(0, kind), name);
  const int64_t place = std::find(names_.begin(), names_.end(), hash) - names_.begin();
  const bool may_be_lost = overflowed_at_crash_ || place < names_at_crash_;
  if (place == std::ssize(names_) && !names_overflowed_) {
    names_overflowed_ = names_.size() == kMaxNames;
    if (!names_overflowed_) names_.push_back(hash);
    if (const Status stored = store_ ? Reserve() : OkStatus(); !stored.ok()) {
      names_.resize(place);
      names_overflowed_ = false;
      return stored;
    }
  }
  return may_be_lost ? floors_ : Marks();
}

void IdAllocator::Save(v1::Reservations& saved) const {
  saved.mutable_floors()->Assign(floors_.begin(), floors_.end());
  saved.mutable_ceilings()->Assign(ceilings_.begin(), ceilings_.end());
  saved.mutable_names()->Assign(names_.begin(), names_.end());
  saved.set_lineage(lineage_);
  saved.set_names_at_crash(names_at_crash_);
  saved.set_names_overflowed(names_overflowed_);
  saved.set_overflowed_at_crash(overflowed_at_crash_);
}

}  // namespace forebay::server
