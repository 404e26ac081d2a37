#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/data/dtype.h"
#include "core/util/status.h"

namespace forebay {

using Shape = std::vector<int64_t>;

// Such as "[2,3]".
std::string ShapeText(const Shape& shape);

// The product of the axes. Refuses negative axes, a rank over 16, and products over 2^40.
StatusOr<int64_t> CountElements(const Shape& shape);

constexpr int64_t CeilDivide(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr int64_t RoundUp(int64_t value, int64_t multiple) {
  return CeilDivide(value, multiple) * multiple;
}

// One frame's part of a column.
struct Column {
  std::string name;
  DType dtype = DType::kFloat32;
  Shape shape;
  // It spans only the batch's first axis, as the key of each slice in a sample does.
  bool per_slice = false;

  // How many values of this dtype and shape a batch has, given the product of its axes.
  int64_t CountIn(const Shape& batch_shape, int64_t rows) const {
    return per_slice ? batch_shape.at(0) : rows;
  }
  // The batch's axes that it spans, and then its own.
  Shape ShapeIn(const Shape& batch_shape) const;
  int64_t elements() const;
  int64_t bytes() const { return elements() * SizeOf(dtype); }
  // Such as "float32[6]".
  std::string TypeText() const;

  bool operator==(const Column&) const = default;
};

class Schema;
using SchemaPtr = std::shared_ptr<const Schema>;

// Columns in the order of their names, so that the order a writer used never matters. Immutable.
class Schema {
 public:
  // Refuses bad or repeated names and impossible shapes.
  static StatusOr<SchemaPtr> Create(std::vector<Column> columns);
  static StatusOr<SchemaPtr> Join(const Schema& first, const Schema& second);

  const std::vector<Column>& columns() const { return columns_; }
  size_t size() const { return columns_.size(); }
  const Column& operator[](size_t index) const { return columns_[index]; }
  int64_t row_bytes() const { return row_bytes_; }

  std::vector<std::string> Names() const;
  std::optional<size_t> Find(std::string_view name) const;

  // Names the first column in which `offered` differs. `offerer` is such as "the batch".
  Status Expect(const Schema& offered, std::string_view offerer) const;

 private:
  std::vector<Column> columns_;
  int64_t row_bytes_ = 0;
};

}  // namespace forebay
