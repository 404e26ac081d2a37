#include "server/checkpoint/table_codec.h"

#include <cmath>

#include "core/data/columns.h"
#include "core/wire/codec.h"
#include "server/checks.h"

namespace forebay::server {

void TableCodec::Save(const Table& table, v1::SavedTable& saved) {
  saved.set_name(table.name_);
  *saved.mutable_options() = table.options_;
  Save(table.admission_.limiter(), *saved.mutable_limiter());
  saved.set_random(table.random_.state());
  saved.set_key_floor(table.key_floor_);
  Save(table.key_ranges_, saved);
  saved.set_next_traj_id(table.feeders_.ids().next_traj_id);
  const std::vector<int32_t>& incarnations = table.feeders_.ids().next_incarnations;
  saved.mutable_next_incarnations()->Assign(incarnations.begin(), incarnations.end());
  saved.set_sampled(table.totals_.sampled);
  saved.set_refunded(table.totals_.refunded);
  saved.set_priority_updates(table.totals_.priority_updates);
  saved.set_stale_priority_updates(table.totals_.stale_priority_updates);
  saved.set_deleted_collectors(table.feeders_.deleted());
}

Status TableCodec::Restore(const v1::SavedTable& saved, Device device, const Restoring& restoring,
                           Table& table) {
  FOREBAY_TRY(table.Named(Restore(saved.limiter(), table.admission_.limiter())));
  table.random_ = Random(saved.random());
  table.key_floor_ = restoring.Next(IdAllocator::kKey, saved.key_floor());
  FOREBAY_TRY(table.Named(Restore(saved, restoring, table.id_allocator_, table.key_ranges_)));
  const auto& incarnations = saved.next_incarnations();
  FOREBAY_TRY(
      table.Named(Sound(std::all_of(incarnations.begin(), incarnations.end(),
                                    [](int32_t next) { return next >= 0 && next <= 1 << 30; }),
                        "its workers' seeds")));
  table.feeders_.ids() = {saved.next_traj_id(), {incarnations.begin(), incarnations.end()}};
  table.totals_.sampled = saved.sampled();
  table.totals_.refunded = saved.refunded();
  table.totals_.priority_updates = saved.priority_updates();
  table.totals_.stale_priority_updates = saved.stale_priority_updates();
  table.feeders_.set_deleted(saved.deleted_collectors());
  if (!saved.has_contents()) return OkStatus();

  const StatusOr<SchemaPtr> schema = DecodeSchema(saved.contents().columns());
  FOREBAY_TRY(table.Named(schema.status()));
  const auto is_storable = [](const Column& c) {
    return IsStored(c) && column::AsFixed(c).value_or(c) == c;
  };
  const std::vector<Column>& columns = (*schema)->columns();
  FOREBAY_TRY(table.Named(
      Sound((*schema)->row_bytes() > 0 && std::all_of(columns.begin(), columns.end(), is_storable),
            "its columns")));
  StatusOr<std::unique_ptr<Contents>> made =
      Contents::Create(table.options_, table.kinds_, *schema, table.DeviceAfter(device),
                       table.key_ranges_.next(), table.services_);
  FOREBAY_TRY(table.Named(made.status()));
  table.contents_ = *std::move(made);
  return OkStatus();
}

void TableCodec::Save(const RateLimiter& limiter, v1::SavedRateLimiter& saved) {
  if (limiter.limit_) {
    saved.set_samples_per_insert(limiter.limit_->samples_per_insert);
    saved.set_tolerance(limiter.limit_->tolerance);
  }
  saved.set_inserted(limiter.inserted_);
  saved.set_sampled(limiter.sampled_);
  saved.set_offset(limiter.offset_);
}

Status TableCodec::Restore(const v1::SavedRateLimiter& saved, RateLimiter& limiter) {
  limiter.limit_.reset();
  if (saved.has_samples_per_insert()) {
    FOREBAY_TRY(Positive("samples_per_insert", saved.samples_per_insert()));
    FOREBAY_TRY(InRange("tolerance", saved.tolerance(), 0, kMaxCount * kMaxCount));
    limiter.limit_ = {saved.samples_per_insert(), saved.tolerance()};
  }
  limiter.inserted_ = saved.inserted();
  limiter.sampled_ = saved.sampled();
  limiter.offset_ = saved.offset();
  return Sound(std::isfinite(limiter.offset_), "the rate limit's balance");
}

void TableCodec::Save(const KeyRanges& own, v1::SavedTable& saved) {
  v1::SavedKeyRanges& keys = *saved.mutable_keys();
  keys.clear_bounds();
  for (const KeyRange& range : own.ranges_) {
    keys.add_bounds(range.first);
    keys.add_bounds(range.end);
  }
  keys.set_limit(own.limit_);
}

Status TableCodec::Restore(const v1::SavedTable& saved, const Restoring& restoring,
                           IdAllocator& id_allocator, KeyRanges& own) {
  own.ranges_.clear();
  if (saved.has_keys()) {
    const auto& bounds = saved.keys().bounds();
    own.limit_ = saved.keys().limit();
    FOREBAY_TRY(Sound(bounds.size() % 2 == 0 && std::is_sorted(bounds.begin(), bounds.end()) &&
                          (bounds.empty() ? own.limit_ == 0 : bounds[0] >= 0),
                      "its ranges of keys"));
    for (int i = 0; i < bounds.size(); i += 2) own.ranges_.push_back({bounds[i], bounds[i + 1]});
  } else {
    // Keys that count from 0 are other tables' too, so this range is closed.
    own.limit_ = restoring.Next(IdAllocator::kKey, saved.contents().next_key());
    own.ranges_.push_back({0, own.limit_});
  }
  FOREBAY_TRY(
      Sound(saved.contents().next_key() <= own.next() && own.next() <= own.limit_, "its next key"));
  if (restoring.crash) own.SkipLost(id_allocator.lost_keys());
  return id_allocator.Claim(IdAllocator::kKey, own.limit_);
}

}  // namespace forebay::server
