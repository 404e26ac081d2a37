// A table's part of a checkpoint.

#include "core/data/columns.h"
#include "core/wire/codec.h"
#include "forebay/v1/checkpoint.pb.h"
#include "server/replay/table.h"

namespace forebay::server {

void Table::Save(v1::SavedTable& saved) const {
  saved.set_name(name_);
  *saved.mutable_options() = options_;
  limiter_.Save(*saved.mutable_limiter());
  saved.set_random(random_.state());
  saved.set_key_floor(key_floor_);
  key_ranges_.Save(saved);
  saved.set_next_traj_id(collector_ids_.next_traj_id);
  const std::vector<int32_t>& incarnations = collector_ids_.next_incarnations;
  saved.mutable_next_incarnations()->Assign(incarnations.begin(), incarnations.end());
  saved.set_sampled(sampled_);
  saved.set_refunded(refunded_);
  saved.set_priority_updates(priority_updates_);
  saved.set_stale_priority_updates(stale_priority_updates_);
  saved.set_deleted_collectors(deleted_feeders_);
}

Status Table::Restore(const v1::SavedTable& saved, Device device, const Restoring& restoring) {
  FOREBAY_TRY(Named(limiter_.Restore(saved.limiter())));
  random_ = Random(saved.random());
  key_floor_ = restoring.Next(IdAllocator::kKey, saved.key_floor());
  FOREBAY_TRY(Named(key_ranges_.Restore(saved, restoring, id_allocator_)));
  const auto& incarnations = saved.next_incarnations();
  FOREBAY_TRY(Named(Sound(std::all_of(incarnations.begin(), incarnations.end(),
                                      [](int32_t next) { return next >= 0 && next <= 1 << 30; }),
                          "its workers' seeds")));
  collector_ids_ = {saved.next_traj_id(), {incarnations.begin(), incarnations.end()}};
  sampled_ = saved.sampled();
  refunded_ = saved.refunded();
  priority_updates_ = saved.priority_updates();
  stale_priority_updates_ = saved.stale_priority_updates();
  deleted_feeders_ = saved.deleted_collectors();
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
  StatusOr<std::unique_ptr<Contents>> made =
      Contents::Create(options_, *schema, DeviceAfter(device), key_ranges_.next(), budget_);
  FOREBAY_TRY(Named(made.status()));
  contents_ = *std::move(made);
  return OkStatus();
}

}  // namespace forebay::server
