#include "server/id_allocator.h"

#include <algorithm>

#include "core/data/schema.h"
#include "forebay/v1/checkpoint.pb.h"

namespace forebay::server {
namespace {

// Each lasts for minutes at the least.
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

IdAllocator::IdAllocator() {
  state_.floors[kKey] = claimed_[kKey] = state_.ceilings[kKey] = RandomFirstKey();
}

Status IdAllocator::Resume(const v1::Reservations& stored, bool crashed, int64_t blocks_unknown) {
  MutexLock lock(mutex_);
  if (stored.floors_size() != std::ssize(state_.floors) ||
      stored.ceilings_size() != std::ssize(state_.floors) ||
      stored.names_size() > static_cast<int>(kMaxNames)) {
    return absl::DataLossError("its reserved numbers are malformed");
  }
  for (int kind = 0; kind < std::ssize(state_.floors); ++kind) {
    if (stored.floors(kind) < 0 || stored.floors(kind) > stored.ceilings(kind) ||
        stored.ceilings(kind) > kHighestMarks[kind]) {
      return absl::DataLossError("its reserved numbers are out of range");
    }
    state_.ceilings[kind] = stored.ceilings(kind) + blocks_unknown * kBlocks[kind];
    claimed_[kind] = state_.floors[kind] = crashed ? state_.ceilings[kind] : stored.floors(kind);
  }
  claimed_[kKey] = state_.ceilings[kKey] >= kLowestKey ? state_.ceilings[kKey] : RandomFirstKey();
  lost_keys_ = crashed ? KeyRange{stored.floors(kKey), state_.floors[kKey]} : KeyRange();
  state_.lineage = stored.lineage();
  state_.names.assign(stored.names().begin(), stored.names().end());
  state_.names_overflowed = stored.names_overflowed() || blocks_unknown > 0;
  state_.names_at_crash = crashed ? std::ssize(state_.names) : stored.names_at_crash();
  state_.overflowed_at_crash = crashed ? state_.names_overflowed : stored.overflowed_at_crash();
  return OkStatus();
}

Status IdAllocator::StoreWith(Store store, Background background) {
  MutexLock store_lock(store_mutex_);
  store_ = std::move(store);
  {
    MutexLock lock(mutex_);
    has_store_ = true;
    background_ = std::move(background);
  }
  return Reserve(CopyState());
}

IdAllocator::State IdAllocator::CopyState() const {
  MutexLock lock(mutex_);
  return state_;
}

std::string IdAllocator::History() const {
  MutexLock lock(mutex_);
  return fmt::format("{:x}.{}", state_.lineage, state_.floors[kKey]);
}

IdAllocator::Marks IdAllocator::floors() const {
  MutexLock lock(mutex_);
  return state_.floors;
}

int64_t IdAllocator::claimed(Kind kind) const {
  MutexLock lock(mutex_);
  return claimed_[kind];
}

KeyRange IdAllocator::lost_keys() const {
  MutexLock lock(mutex_);
  return lost_keys_;
}

Status IdAllocator::Reserve(State next) {
  if (store_) {
    for (const Kind kind : {kKey, kTrajectory, kVersion, kIncarnation}) {
      // Keys are claimed a block at a time already. The 1 makes every crash change History().
      const int64_t wanted =
          kind == kKey ? claimed(kind) + 1 : RoundUp(claimed(kind) + kBlocks[kind], kBlocks[kind]);
      next.ceilings[kind] = std::max(next.ceilings[kind], wanted);
    }
    v1::Reservations reservations;
    next.Save(reservations);
    FOREBAY_TRY(Within("cannot reserve ids", store_(reservations)));
  }
  MutexLock lock(mutex_);
  state_ = std::move(next);
  reserving_ahead_ = false;
  return OkStatus();
}

Status IdAllocator::Claim(Kind kind, int64_t end) {
  Background background;
  {
    MutexLock lock(mutex_);
    claimed_[kind] = std::max(claimed_[kind], end);
    const int64_t left = state_.ceilings[kind] - end;
    if (!has_store_ || left >= kBlocks[kind] / 2) return OkStatus();
    if (left >= 0) {
      if (background_ == nullptr || std::exchange(reserving_ahead_, true)) return OkStatus();
      background = background_;
    }
  }
  const auto reserve = [this] {
    MutexLock store_lock(store_mutex_);
    return Reserve(CopyState());
  };
  if (background == nullptr) return reserve();
  background([reserve] { reserve().IgnoreError(); });
  return OkStatus();
}

StatusOr<KeyRange> IdAllocator::TakeKeys() {
  MutexLock store_lock(store_mutex_);
  State next = CopyState();
  const int64_t first = RoundUp(std::max(claimed(kKey), next.ceilings[kKey]), kKeyAlignment);
  const KeyRange range = {first, first + kBlocks[kKey]};
  if (range.end >= kHighestMarks[kKey]) {
    return absl::ResourceExhaustedError(
        "the daemon has used up its keys, on millions of tables; start one with a new state_dir");
  }
  next.ceilings[kKey] = range.end + (store_ ? 1 : 0);
  FOREBAY_TRY(Reserve(std::move(next)));
  MutexLock lock(mutex_);
  claimed_[kKey] = std::max(claimed_[kKey], range.end);
  return range;
}

void IdAllocator::NoteCheckpoint(const v1::Reservations& saved) {
  MutexLock lock(mutex_);
  if (saved.ceilings_size() > kKey) {
    lost_keys_.first = std::clamp<int64_t>(saved.ceilings(kKey), 0, lost_keys_.end);
  }
}

StatusOr<IdAllocator::Marks> IdAllocator::FloorsFor(std::string_view kind, std::string_view name) {
  MutexLock store_lock(store_mutex_);
  State next = CopyState();
  const uint64_t hash = MixText(MixText(0, kind), name);
  const int64_t place = std::find(next.names.begin(), next.names.end(), hash) - next.names.begin();
  const bool may_be_lost = next.overflowed_at_crash || place < next.names_at_crash;
  const Marks floors = may_be_lost ? next.floors : Marks();
  if (place == std::ssize(next.names) && !next.names_overflowed) {
    next.names_overflowed = next.names.size() == kMaxNames;
    if (!next.names_overflowed) next.names.push_back(hash);
    FOREBAY_TRY(Reserve(std::move(next)));
  }
  return floors;
}

void IdAllocator::Save(v1::Reservations& saved) const { CopyState().Save(saved); }

void IdAllocator::State::Save(v1::Reservations& saved) const {
  saved.mutable_floors()->Assign(floors.begin(), floors.end());
  saved.mutable_ceilings()->Assign(ceilings.begin(), ceilings.end());
  saved.mutable_names()->Assign(names.begin(), names.end());
  saved.set_lineage(lineage);
  saved.set_names_at_crash(names_at_crash);
  saved.set_names_overflowed(names_overflowed);
  saved.set_overflowed_at_crash(overflowed_at_crash);
}

}  // namespace forebay::server
