#include "server/replay/reader.h"

#include <algorithm>

#include "core/columns.h"
#include "core/text.h"

namespace forebay::server {
namespace {

bool IsUnder(const std::string& name, const std::string& path) {
  return name.starts_with(path) && (name.size() == path.size() || name[path.size()] == '/');
}

std::vector<Column> AddedColumns(const Query& query) {
  const bool per_slice = query.has_time_axis();
  std::vector<Column> added = {{column::kKey, DType::kInt64, {}, per_slice}};
  if (query.has_weights) {
    added.push_back({column::kProbability, DType::kFloat32, {}, per_slice});
    added.push_back({column::kWeight, DType::kFloat32, {}, per_slice});
  }
  if (query.has_mask()) added.push_back(*column::Fixed(column::kSampleMask));
  if (query.n_step > 0) {
    added.push_back({column::kSteps, DType::kInt64, {}});
    added.push_back({column::kDiscount, DType::kFloat32, {1}});
  }
  return added;
}

StatusOr<SchemaPtr> SchemaOfSamples(const Schema& stored, const Query& query) {
  if (query.n_step > 0 && !stored.Find(column::kReward)) {
    return Invalid("n_step needs the column {}", Quote(column::kReward));
  }
  std::vector<Column> columns = AddedColumns(query);
  for (const Column& added : columns) {
    if (!stored.Find(added.name)) continue;
    return Invalid("n_step makes the column {}, but one of that name is stored", Quote(added.name));
  }
  for (const Column& c : stored.columns()) {
    const auto covers = [&c](const std::string& path) { return IsUnder(c.name, path); };
    if (query.columns.empty() || std::any_of(query.columns.begin(), query.columns.end(), covers)) {
      columns.push_back(c);
    }
  }
  for (const std::string& path : query.columns) {
    const auto is_under = [&path](const Column& c) { return IsUnder(c.name, path); };
    if (std::any_of(columns.begin(), columns.end(), is_under)) continue;
    return Invalid("there is no column {}; it has {}", Quote(path),
                   Abridge(QuoteAll(stored.Names()), 1000));
  }
  return Schema::Create(std::move(columns));
}

}  // namespace

StatusOr<Reader> Reader::Create(Contents& contents, const Query& query) {
  Reader reader(contents);
  FOREBAY_ASSIGN(reader.schema_, SchemaOfSamples(contents.schema(), query));
  for (size_t i = 0; i < reader.schema_->size(); ++i) {
    const Column& c = (*reader.schema_)[i];
    if (!contents.schema().Find(c.name) || (query.n_step > 0 && c.name == column::kReward))
      continue;
    Source source = {.target = i,
                     .from_last_step = query.n_step > 1 && c.name.starts_with("next/"),
                     .column = contents.storage().schema().Find(c.name).value_or(0)};
    for (const auto& ring : contents.rings()) {
      if (!ring->layout().Covers(c)) continue;
      source.ring = ring.get();
      source.twin = c.name != ring->layout().image.name;
    }
    reader.sources_.push_back(source);
  }
  return reader;
}

StatusOr<Reader::Rows> Reader::Allocate(int64_t rows) const {
  const Device device = contents_->storage().device();
  FOREBAY_ASSIGN(const Batch on_device, Batch::Allocate(schema_, {rows}, {device}));
  FOREBAY_ASSIGN(const Batch on_host,
                 device.is_cuda() ? Batch::Allocate(schema_, {rows}, {.pinned = true}) : on_device);
  return Rows{on_host, on_device};
}

Status Reader::Read(std::span<const int64_t> plan, std::span<const int64_t> last_steps,
                    const Rows& rows) const {
  Stream& stream = contents_->stream();
  Status status = Gather(false, plan, rows.on_device);
  status.Update(Gather(true, last_steps, rows.on_device));
  for (const Source& source : sources_) {
    if (!status.ok() || !rows.on_device.device().is_cuda()) break;
    status = stream.Copy(rows.on_host.data(source.target), rows.on_device.data(source.target),
                         rows.on_host.bytes(source.target));
  }
  status.Update(stream.Synchronize());
  return status;
}

Status Reader::Gather(bool from_last_step, std::span<const int64_t> plan,
                      const Batch& target) const {
  std::vector<GatherColumn> columns;
  for (const Source& source : sources_) {
    if (source.from_last_step != from_last_step) continue;
    std::byte* const data = target.data(source.target);
    if (source.ring != nullptr) {
      FOREBAY_TRY(source.ring->Gather(plan, source.twin, data, contents_->stream()));
    } else {
      const Column& c = (*schema_)[source.target];
      columns.push_back(
          {contents_->storage().data(source.column), data, c.dtype, c.dtype, c.elements()});
    }
  }
  return contents_->stream().Gather(columns, plan);
}

}  // namespace forebay::server
