#include "core/data/schema.h"

#include <algorithm>

#include "core/util/text.h"

namespace forebay {
namespace {

constexpr size_t kMaxRank = 16;
constexpr size_t kMaxColumns = 65535;  // The height of a CUDA grid.
constexpr int64_t kMaxElements = int64_t{1} << 40;

}  // namespace

std::string ShapeText(const Shape& shape) {
  std::string axes;
  for (const int64_t axis : shape) axes += fmt::format("{}{}", axes.empty() ? "" : ",", axis);
  return fmt::format("[{}]", axes);
}

StatusOr<int64_t> CountElements(const Shape& shape) {
  if (shape.size() > kMaxRank) {
    return Invalid("a shape has {} axes; the limit is {}", shape.size(), kMaxRank);
  }
  // Empty axes are left out of the bound, so that no partial product can overflow either.
  int64_t product = 1;
  bool empty = false;
  for (const int64_t axis : shape) {
    if (axis < 0) return Invalid("shape {} has a negative axis", ShapeText(shape));
    if (axis > kMaxElements / product) return Invalid("shape {} is too large", ShapeText(shape));
    product *= std::max<int64_t>(axis, 1);
    empty = empty || axis == 0;
  }
  return empty ? 0 : product;
}

Shape Column::ShapeIn(const Shape& batch_shape) const {
  Shape whole = per_slice ? Shape{batch_shape.at(0)} : batch_shape;
  whole.insert(whole.end(), shape.begin(), shape.end());
  return whole;
}

int64_t Column::elements() const {
  int64_t product = 1;
  for (const int64_t axis : shape) product *= axis;
  return product;
}

std::string Column::TypeText() const { return NameOf(dtype) + ShapeText(shape); }

StatusOr<SchemaPtr> Schema::Create(std::vector<Column> columns) {
  if (columns.size() > kMaxColumns) {
    return Invalid("there are {} columns; the limit is {}", columns.size(), kMaxColumns);
  }
  std::sort(columns.begin(), columns.end(),
            [](const Column& a, const Column& b) { return a.name < b.name; });
  auto schema = std::make_shared<Schema>();
  for (size_t i = 0; i < columns.size(); ++i) {
    const Column& column = columns[i];
    FOREBAY_TRY(CheckName("column", column.name));
    if (i > 0 && columns[i - 1].name == column.name) {
      return Invalid("column {} is given twice", Quote(column.name));
    }
    if (!IsDType(static_cast<int32_t>(column.dtype))) {
      return Invalid("column {} has the unknown dtype {}", Quote(column.name),
                     static_cast<int32_t>(column.dtype));
    }
    if (const StatusOr<int64_t> count = CountElements(column.shape); !count.ok()) {
      return Within("column " + Quote(column.name), count.status());
    }
    schema->row_bytes_ += column.bytes();
  }
  schema->columns_ = std::move(columns);
  return SchemaPtr(std::move(schema));
}

std::vector<std::string> Schema::Names() const {
  std::vector<std::string> names;
  names.reserve(columns_.size());
  for (const Column& column : columns_) names.push_back(column.name);
  return names;
}

std::optional<size_t> Schema::Find(std::string_view name) const {
  const auto found =
      std::lower_bound(columns_.begin(), columns_.end(), name,
                       [](const Column& column, std::string_view n) { return column.name < n; });
  if (found == columns_.end() || found->name != name) return std::nullopt;
  return found - columns_.begin();
}

StatusOr<SchemaPtr> Schema::Join(const Schema& first, const Schema& second) {
  std::vector<Column> columns = first.columns_;
  columns.insert(columns.end(), second.columns_.begin(), second.columns_.end());
  return Create(std::move(columns));
}

Status Schema::Expect(const Schema& offered, std::string_view offerer) const {
  if (this == &offered || columns_ == offered.columns_) return OkStatus();
  for (const Column& column : columns_) {
    const std::optional<size_t> index = offered.Find(column.name);
    if (!index) return Invalid("column {} is missing from {}", Quote(column.name), offerer);
    if (offered[*index] != column) {
      return Invalid("column {} is {} but {} has {}", Quote(column.name), column.TypeText(),
                     offerer, offered[*index].TypeText());
    }
  }
  const auto extra = std::find_if(offered.columns_.begin(), offered.columns_.end(),
                                  [this](const Column& column) { return !Find(column.name); });
  return Invalid("{} has the extra column {}", offerer, Quote(extra->name));
}

}  // namespace forebay
