// A table's part of a checkpoint.

#include "core/data/columns.h"
#include "core/wire/codec.h"
#include "forebay/v1/checkpoint.pb.h"
#include "server/replay/table.h"

namespace forebay::server {

void Table::Save(v1::SavedTable& saved) const {
  saved.set_name(name_);
  *saved.mutable_options() = options_;
  admission_.limiter().Save(*saved.mutable_limiter());
  saved.set_random(random_.state());
  saved.set_key_floor(key_floor_);
  key_ranges_.Save(saved);
  saved.set_next_traj_id(feeders_.ids().next_traj_id);
  const std::vector<int32_t>& incarnations = feeders_.ids().next_incarnations;
  saved.mutable_next_incarnations()->Assign(incarnations.begin(), incarnations.end());
  saved.set_sampled(totals_.sampled);
  saved.set_refunded(totals_.refunded);
  saved.set_priority_updates(totals_.priority_updates);
  saved.set_stale_priority_updates(totals_.stale_priority_updates);
  saved.set_deleted_collectors(feeders_.deleted());
}

Status Table::Restore(const v1::SavedTable& saved, Device device, const Restoring& restoring) {
  FOREBAY_TRY(Named(admission_.limiter().Restore(saved.limiter())));
  random_ = Random(saved.random());
  key_floor_ = restoring.Next(IdAllocator::kKey, saved.key_floor());
  FOREBAY_TRY(Named(key_ranges_.Restore(saved, restoring, id_allocator_)));
  const auto& incarnations = saved.next_incarnations();
  FOREBAY_TRY(Named(Sound(std::all_of(incarnations.begin(), incarnations.end(),
                                      [](int32_t next) { return next >= 0 && next <= 1 << 30; }),
                          "its workers' seeds")));
  feeders_.ids() = {saved.next_traj_id(), {incarnations.begin(), incarnations.end()}};
  totals_.sampled = saved.sampled();
  totals_.refunded = saved.refunded();
  totals_.priority_updates = saved.priority_updates();
  totals_.stale_priority_updates = saved.stale_priority_updates();
  feeders_.set_deleted(saved.deleted_collectors());
  if (!saved.has_contents()) return OkStatus();

  const StatusOr<SchemaPtr> schema = DecodeSchema(saved.contents().columns());
  FOREBAY_TRY(Named(schema.status()));
  const auto is_storable = [](const Column& c) {
    const Column* const fixed = column::Fixed(c.name);
    return IsStored(c) && (fixed == nullptr || *fixed == c);
  };
  const std::vector<Column>& columns = (*schema)->columns();
  FOREBAY_TRY(Named(
      Sound((*schema)->row_bytes() > 0 && std::all_of(columns.begin(), columns.end(), is_storable),
            "its columns")));
  StatusOr<std::unique_ptr<Contents>> made = Contents::Create(
      options_, kinds_, *schema, DeviceAfter(device), key_ranges_.next(), services_);
  FOREBAY_TRY(Named(made.status()));
  contents_ = *std::move(made);
  return OkStatus();
}

}  // namespace forebay::server
