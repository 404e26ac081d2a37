#include "core/batch.h"

#include <algorithm>

#include "core/data/columns.h"
#include "core/util/text.h"

namespace forebay {

Batch::Batch() {
  static const auto* const kEmpty = new SchemaPtr(std::make_shared<Schema>());
  schema_ = *kEmpty;
}

Batch::Batch(SchemaPtr schema, Shape shape, std::vector<Buffer> columns, Place place)
    : schema_(std::move(schema)),
      shape_(std::move(shape)),
      columns_(std::move(columns)),
      place_(place) {
  for (const int64_t axis : shape_) rows_ *= axis;
}

StatusOr<Batch> Batch::Allocate(SchemaPtr schema, Shape shape, Place place) {
  FOREBAY_ASSIGN(const int64_t rows, CountElements(shape));
  FOREBAY_ASSIGN(std::vector<Buffer> columns, AllocateColumns(*schema, rows, place, Reuse::kPool));
  return Batch(std::move(schema), std::move(shape), std::move(columns), place);
}

StatusOr<Batch> Batch::FromArrays(Shape shape, const std::vector<Array>& arrays) {
  FOREBAY_ASSIGN(const Batch view, View(std::move(shape), arrays, Device()));
  return view.CopyOnHost({});
}

StatusOr<Batch> Batch::View(Shape shape, const std::vector<Array>& arrays, Device device) {
  std::vector<Column> columns;
  columns.reserve(arrays.size());
  for (const Array& array : arrays) columns.push_back(array.column);
  FOREBAY_ASSIGN(SchemaPtr schema, Schema::Create(std::move(columns)));
  FOREBAY_ASSIGN(const int64_t rows, CountElements(shape));
  for (const Array& array : arrays) {
    const double needed = static_cast<double>(array.column.CountIn(shape, rows)) *
                          static_cast<double>(array.column.bytes());
    if (static_cast<double>(array.data.size()) != needed) {
      return Invalid("column {} has {} bytes, but {} frames of {} take {:.0f}",
                     Quote(array.column.name), array.data.size(), ShapeText(shape),
                     array.column.TypeText(), needed);
    }
  }
  std::vector<Buffer> buffers(arrays.size());
  for (const Array& array : arrays) {
    buffers[*schema->Find(array.column.name)] =
        Buffer(Buffer(), const_cast<std::byte*>(array.data.data()));
  }
  return Batch(std::move(schema), std::move(shape), std::move(buffers), {device});
}

int64_t Batch::bytes() const {
  int64_t total = 0;
  for (size_t i = 0; i < columns_.size(); ++i) total += bytes(i);
  return total;
}

StatusOr<Batch> Batch::CopyOnHost(Place place) const {
  FOREBAY_TRY(Wait());
  FOREBAY_ASSIGN(Batch copy, Allocate(schema_, shape_, place));
  for (size_t i = 0; i < columns_.size(); ++i) {
    std::copy_n(data(i), bytes(i), copy.data(i));
  }
  return copy;
}

Batch Batch::Rows(int64_t first, int64_t count) const {
  Batch view = Select([](const Column& c) { return !c.per_slice; });
  view.shape_ = {count};
  view.rows_ = count;
  view.partial_ = partial_ || count != rows_;
  for (size_t i = 0; i < view.columns_.size(); ++i) {
    view.columns_[i] = Buffer(view.columns_[i], view.data(i) + first * view.schema()[i].bytes());
  }
  return view;
}

Batch Batch::Reshaped(Shape shape) const {
  Batch view = *this;
  view.shape_ = std::move(shape);
  return view;
}

Batch Batch::Select(const std::function<bool(const Column&)>& keep) const {
  Batch view = *this;
  if (std::all_of(schema().columns().begin(), schema().columns().end(), keep)) return view;
  std::vector<Column> kept;
  view.columns_.clear();
  for (size_t i = 0; i < columns_.size(); ++i) {
    if (!keep(schema()[i])) continue;
    kept.push_back(schema()[i]);
    view.columns_.push_back(columns_[i]);
  }
  view.schema_ = *Schema::Create(std::move(kept));
  return view;
}

StatusOr<Batch> Batch::With(const Batch& other) const {
  if (other.rows_ != rows_) {
    return Invalid("cannot join batches of {} and {} rows", rows_, other.rows_);
  }
  const bool only_keys = other.schema().size() == 1 && other.Has(column::kKey);
  if (other.device() != device() && !only_keys) {
    return Invalid("cannot join batches on {} and {}", device().Name(), other.device().Name());
  }
  FOREBAY_TRY(other.Wait());
  Batch joined = *this;
  FOREBAY_ASSIGN(joined.schema_, Schema::Join(schema(), other.schema()));
  joined.partial_ = partial_ || other.partial_;
  joined.place_.pinned = is_pinned() && (other.is_pinned() || only_keys);
  joined.columns_.clear();
  for (const Column& column : joined.schema().columns()) {
    const Batch& source = Has(column.name) ? *this : other;
    joined.columns_.push_back(source.columns_[*source.schema().Find(column.name)]);
  }
  return joined;
}

StatusOr<size_t> Batch::FindReadable(std::string_view name, DType dtype) const {
  const std::optional<size_t> index = schema_->Find(name);
  if (!index) {
    return Error(StatusCode::kNotFound, "the batch has no column {}; it has {}", Quote(name),
                 QuoteAll(schema().Names()));
  }
  if (schema()[*index].dtype != dtype) {
    return Invalid("column {} is {}, not {}", Quote(name), NameOf(schema()[*index].dtype),
                   NameOf(dtype));
  }
  if (name == column::kKey) return *index;
  if (device().is_cuda()) {
    return Error(StatusCode::kFailedPrecondition,
                 "column {} is on {}; cast the batch to cpu to read it here", Quote(name),
                 device().Name());
  }
  FOREBAY_TRY(Wait());
  return *index;
}

}  // namespace forebay
