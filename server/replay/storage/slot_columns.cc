#include "server/replay/storage/slot_columns.h"

#include <map>

namespace forebay::server {
namespace {

const Column& RawLinkColumn() {
  static const auto* const kColumn = new Column{"link", DType::kUint8, {sizeof(Link)}};
  return *kColumn;
}

const SchemaPtr& SpeltLinkSchema() {
  static const auto* const kSchema =
      new SchemaPtr(*Schema::Create({{"link/before", DType::kInt32},
                                     {"link/reward", DType::kFloat32},
                                     {"link/begins_episode", DType::kBool},
                                     {"link/done", DType::kBool},
                                     {"link/terminated", DType::kBool}}));
  return *kSchema;
}

struct SpeltLinks {
  explicit SpeltLinks(const Batch& batch)
      : before(batch.data<Slot>("link/before")),
        reward(batch.data<float>("link/reward")),
        begins_episode(batch.data<bool>("link/begins_episode")),
        done(batch.data<bool>("link/done")),
        terminated(batch.data<bool>("link/terminated")) {}

  Slot* before;
  float* reward;
  bool* begins_episode;
  bool* done;
  bool* terminated;
};

bool IsOfLinks(const Column& column) { return column.name.starts_with("link"); }

}  // namespace

Batch ViewOfSlots(const SlotArrayViews& arrays) {
  std::vector<Column> columns;
  std::map<std::string, void*> addresses;
  const auto add = [&](Column column, auto values) {
    if (values.empty()) return;
    addresses[column.name] = values.data();
    columns.push_back(std::move(column));
  };
  add({"key", DType::kInt64}, arrays.keys);
  add(RawLinkColumn(), arrays.links);
  add({"priority", DType::kFloat64}, arrays.priorities);
  add({"draws_left", DType::kInt32}, arrays.draws_left);
  add({"sampler_place", DType::kInt32}, arrays.sampler_places);
  add({"remover_place", DType::kInt32}, arrays.remover_places);
  const int64_t slots = std::ssize(arrays.keys);
  for (int ring = 0; const std::span<int32_t> places : arrays.image_places) {
    add({fmt::format("images/{}", ring++), DType::kInt32, {std::ssize(places) / slots}}, places);
  }
  SchemaPtr schema = *Schema::Create(std::move(columns));
  std::vector<Buffer> buffers;
  for (const Column& column : schema->columns()) {
    buffers.emplace_back(Buffer(), static_cast<std::byte*>(addresses[column.name]));
  }
  return {std::move(schema), {slots}, std::move(buffers)};
}

StatusOr<Batch> SpellLinksOut(const Batch& slots) {
  FOREBAY_ASSIGN(const Batch spelt, Batch::Allocate(SpeltLinkSchema(), slots.shape()));
  const SpeltLinks out(spelt);
  const Link* const links = slots.data<const Link>(RawLinkColumn().name);
  for (int64_t row = 0; row < slots.rows(); ++row) {
    out.before[row] = links[row].before;
    out.reward[row] = links[row].reward;
    out.begins_episode[row] = links[row].begins_episode;
    out.done[row] = links[row].done;
    out.terminated[row] = links[row].terminated;
  }
  return slots.Select(std::not_fn(IsOfLinks)).With(spelt);
}

StatusOr<Batch> PackLinks(const Batch& saved) {
  FOREBAY_TRY(SpeltLinkSchema()->Expect(saved.Select(IsOfLinks).schema(), "the checkpoint"));
  FOREBAY_ASSIGN(const Batch raw,
                 Batch::Allocate(*Schema::Create({RawLinkColumn()}), saved.shape()));
  const SpeltLinks in(saved);
  Link* const links = raw.data<Link>(RawLinkColumn().name);
  for (int64_t row = 0; row < saved.rows(); ++row) {
    links[row] = {in.before[row],     kNoSlot, in.reward[row], in.begins_episode[row], in.done[row],
                  in.terminated[row], false};
  }
  return saved.Select(std::not_fn(IsOfLinks)).With(raw);
}

}  // namespace forebay::server
