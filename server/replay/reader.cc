#include "server/replay/reader.h"

#include <algorithm>
#include <numeric>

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

StatusOr<Reader> Reader::Create(Contents& contents, const Query& query, const Casts& casts) {
  FOREBAY_ASSIGN(const SchemaPtr uncast, SchemaOfSamples(contents.schema(), query));
  Reader reader(contents);
  std::vector<Column> cast;
  std::vector<Column> made;
  for (const Column& c : uncast->columns()) {
    cast.push_back(casts.Outward(c));
    const bool last = query.n_step > 1 && c.name.starts_with("next/");
    Source source = {.kind = last ? Source::Kind::kFromLastStep : Source::Kind::kStored,
                     .gather = {.source_dtype = c.dtype,
                                .target_dtype = cast.back().dtype,
                                .elements = c.elements(),
                                .chain = casts.ChainFor(c.name)},
                     .column = contents.storage().schema().Find(c.name).value_or(0)};
    if (!contents.schema().Find(c.name) || (query.n_step > 0 && c.name == column::kReward)) {
      source.kind = Source::Kind::kMade;
      source.column = made.size();
      made.push_back(c);
    }
    for (const auto& ring : contents.rings()) {
      if (!ring->layout().Covers(c)) continue;
      source.ring = ring.get();
      source.twin = c.name != ring->layout().image.name;
    }
    reader.sources_.push_back(source);
  }
  FOREBAY_ASSIGN(reader.schema_, Schema::Create(std::move(cast)));
  FOREBAY_ASSIGN(reader.made_, Schema::Create(std::move(made)));
  return reader;
}

StatusOr<Reader::Room> Reader::Allocate(const Shape& shape, int64_t count,
                                        Shipment* shipment) const {
  const Device device = contents_->storage().device();
  Room room = {.layout = {schema_, shape}, .count = count, .shipment = shipment};
  const int64_t bytes = count * room.layout.bytes();
  const auto reserve = [&](Device on) {
    return shipment == nullptr ? Buffer() : shipment->Reserve(on, room.layout, count);
  };
  if (device.is_cuda()) {
    FOREBAY_ASSIGN(room.block, reserve(device));
    if (room.block != nullptr) {
      room.place = {device};
    } else {
      FOREBAY_ASSIGN(room.on_device, AllocateBuffer(bytes, {device}));
      // CUDA copies to pageable memory too, only more slowly.
      const StatusOr<Buffer> pinned = AllocateBuffer(bytes, {.pinned = true});
      FOREBAY_ASSIGN(room.pinned, pinned.ok() ? pinned : AllocateBuffer(bytes, {}));
    }
  }
  if (room.block == nullptr) {
    FOREBAY_ASSIGN(room.block, reserve(Device()));
  }
  if (room.block == nullptr) {
    FOREBAY_ASSIGN(room.block, room.pinned != nullptr ? room.pinned : AllocateBuffer(bytes, {}));
  }
  FOREBAY_ASSIGN(room.made, Batch::Allocate(made_, {count * room.layout.rows()},
                                            {.pinned = room.place.device.is_cuda()}));
  return room;
}

StatusOr<std::vector<Batch>> Reader::Read(std::span<const int64_t> plan,
                                          std::span<const int64_t> last_steps,
                                          const Room& room) const {
  FOREBAY_TRY(CheckMade(room));
  Stream& stream = contents_->stream();
  const int64_t bytes = room.count * room.layout.bytes();
  Status status = GatherStored(Source::Kind::kStored, plan, room);
  status.Update(GatherStored(Source::Kind::kFromLastStep, last_steps, room));
  Buffer keys;
  if (room.place.device.is_cuda()) {
    status.Update(GatherMade(room, stream));
    status.Update(room.shipment->FilledBy(stream));
    if (!status.ok()) stream.Synchronize().IgnoreError();
    // A copy, so that a client that is slow to give the block back keeps no pinned memory.
    const int64_t key_bytes = room.count * room.layout.bytes(schema_->Find(column::kKey).value());
    FOREBAY_ASSIGN(keys, AllocateBuffer(key_bytes, {}));
    std::copy_n(room.made.data<std::byte>(column::kKey), key_bytes, keys.get());
  } else {
    if (room.pinned != nullptr) {
      status.Update(stream.Copy(room.pinned.get(), room.on_device.get(), bytes));
      status.Update(stream.Synchronize());
      if (room.block != room.pinned) std::copy_n(room.pinned.get(), bytes, room.block.get());
    }
    FOREBAY_ASSIGN(const std::unique_ptr<Stream> on_host, Stream::Create(Device()));
    status.Update(GatherMade(room, *on_host));
  }
  FOREBAY_TRY(status);
  std::vector<Batch> batches;
  batches.reserve(room.count);
  for (int64_t i = 0; i < room.count; ++i)
    batches.push_back(room.layout.View(room.block, i, room.place, keys));
  return batches;
}

Status Reader::GatherStored(Source::Kind kind, std::span<const int64_t> plan,
                            const Room& room) const {
  std::byte* const block = (room.on_device != nullptr ? room.on_device : room.block).get();
  std::vector<GatherColumn> columns;
  for (size_t i = 0; i < sources_.size(); ++i) {
    const Source& source = sources_[i];
    if (source.kind != kind) continue;
    GatherColumn gather = source.gather;
    gather.target = block + room.layout.offset(i);
    if (room.count > 1) {
      gather.group_rows = room.layout.rows();
      gather.group_bytes = room.layout.bytes();
    }
    if (source.ring != nullptr) {
      FOREBAY_TRY(source.ring->Gather(plan, source.twin, gather, contents_->stream()));
    } else {
      gather.source = contents_->storage().data(source.column);
      columns.reserve(sources_.size());
      columns.push_back(gather);
    }
  }
  return contents_->stream().Gather(columns, plan);
}

Status Reader::CheckMade(const Room& room) const {
  for (const Source& source : sources_) {
    if (source.kind != Source::Kind::kMade || source.gather.chain.count == 0) continue;
    const Column& c = (*made_)[source.column];
    const size_t bytes =
        room.count * c.CountIn(room.layout.shape(), room.layout.rows()) * c.bytes();
    FOREBAY_TRY(CheckFitsCasts(c, {room.made.data(source.column), bytes}, source.gather.chain));
  }
  return OkStatus();
}

// Each sample's part of a column is read as one long row.
Status Reader::GatherMade(const Room& room, Stream& stream) const {
  std::vector<GatherColumn> columns;
  for (size_t i = 0; i < sources_.size(); ++i) {
    const Column& c = (*schema_)[i];
    if (sources_[i].kind != Source::Kind::kMade ||
        (room.place.device.is_cuda() && c.name == column::kKey))
      continue;
    GatherColumn& gather = columns.emplace_back(sources_[i].gather);
    gather.source = room.made.data(sources_[i].column);
    gather.target = room.block.get() + room.layout.offset(i);
    gather.elements *= c.CountIn(room.layout.shape(), room.layout.rows());
    gather.group_rows = 1;
    gather.group_bytes = room.layout.bytes();
  }
  if (columns.empty()) return OkStatus();
  std::vector<int64_t> in_order(room.count);
  std::iota(in_order.begin(), in_order.end(), 0);
  Status status = stream.Gather(columns, in_order);
  status.Update(stream.Hold(std::make_shared<Batch>(room.made)));
  return status;
}

}  // namespace forebay::server
