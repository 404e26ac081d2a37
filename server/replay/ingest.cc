#include "server/replay/ingest.h"

#include <algorithm>

#include "core/batch_ops.h"
#include "core/columns.h"
#include "core/device/convert.h"
#include "core/text.h"

namespace forebay::server {
namespace {

// Whether each value of one single-element column equals its cast in another.
bool SameValues(const Batch& source, size_t index, const Batch& cast) {
  const auto read = [](const Batch& batch, size_t column, int64_t row) {
    const DType dtype = batch.schema()[column].dtype;
    double value = 0;
    convert::Convert(batch.data(column) + row * SizeOf(dtype), dtype,
                     reinterpret_cast<std::byte*>(&value), DType::kFloat64);
    return value;
  };
  for (int64_t row = 0; row < source.rows(); ++row) {
    if (read(source, index, row) != read(cast, 0, row)) return false;
  }
  return true;
}

StatusOr<Batch> WithFixedColumns(const Batch& batch) {
  Batch result = batch;
  for (size_t i = 0; i < batch.schema().size(); ++i) {
    const Column& given = batch.schema()[i];
    const Column* fixed = column::Fixed(given.name);
    if (fixed == nullptr || *fixed == given) continue;
    if (given.elements() != 1) {
      return Invalid("column {} is always {} but the batch has {}", Quote(given.name),
                     fixed->TypeText(), given.TypeText());
    }
    FOREBAY_ASSIGN(const Batch cast, CastColumn(batch, i, *fixed));
    // A reward may be rounded. A flag or an id that changes was never one.
    if (!IsFloat(fixed->dtype) && !SameValues(batch, i, cast)) {
      return Invalid("column {} is always {}, and the batch has a value that does not fit",
                     Quote(given.name), fixed->TypeText());
    }
    FOREBAY_ASSIGN(result,
                   result.Select([&](const Column& c) { return c.name != given.name; }).With(cast));
  }
  return result;
}

bool IsStored(const Column& c) {
  return c.name != column::kMask && c.name != column::kCut && !c.name.starts_with("sample/");
}

}  // namespace

StatusOr<Batch> ToStoredRows(const Batch& batch) {
  // The other sample columns go unchecked: a slice has one key for many frames.
  const Batch relevant = batch.Rows(0, batch.rows()).Select([](const Column& c) {
    return IsStored(c) || c.name == column::kMask || c.name == column::kSampleMask;
  });
  FOREBAY_ASSIGN(const Batch fixed, WithFixedColumns(relevant));
  Batch stored = fixed.Select(IsStored);
  if (stored.schema().row_bytes() == 0) return Invalid("the batch has no data to store");

  std::vector<const bool*> masks;
  for (const char* name : {column::kMask, column::kSampleMask}) {
    if (fixed.Has(name)) masks.push_back(fixed.data<bool>(name));
  }
  if (masks.empty()) return stored;
  std::vector<int64_t> real;
  for (int64_t row = 0; row < fixed.rows(); ++row) {
    if (std::all_of(masks.begin(), masks.end(), [row](const bool* mask) { return mask[row]; })) {
      real.push_back(row);
    }
  }
  const auto count = static_cast<int64_t>(real.size());
  return count == stored.rows() ? stored : GatherRows(stored, real, {count});
}

}  // namespace forebay::server
