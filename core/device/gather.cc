#include "core/device/gather.h"

#include <cstring>

#include "core/device/convert.h"

namespace forebay {
namespace {

// With kBytes known, each memcpy is one or two moves. 0 stands for any size.
template <size_t kBytes>
void CopyRows(const GatherColumn& column, const int64_t* plan, size_t rows, size_t any_bytes) {
  constexpr size_t kLookAhead = 16;
  const size_t bytes = kBytes > 0 ? kBytes : any_bytes;
  const std::byte* const source = column.source;
  std::byte* target = column.target;
  for (size_t row = 0; row < rows; ++row, target += bytes) {
    if (row + kLookAhead < rows && plan[row + kLookAhead] != kZeroRow) {
      __builtin_prefetch(source + plan[row + kLookAhead] * bytes);
    }
    if (plan[row] == kZeroRow) {
      std::memset(target, 0, bytes);
    } else {
      std::memcpy(target, source + plan[row] * bytes, bytes);
    }
  }
}

void ScatterRows(const GatherColumn& column, const int64_t* plan, size_t rows, size_t bytes) {
  for (size_t row = 0; row < rows; ++row) {
    if (plan[row] == kZeroRow) continue;
    std::memcpy(column.target + plan[row] * bytes, column.source + row * bytes, bytes);
  }
}

}  // namespace

void GatherOnHost(const GatherColumn* columns, size_t column_count, const int64_t* plan,
                  size_t rows) {
  for (size_t i = 0; i < column_count; ++i) {
    const GatherColumn& column = columns[i];
    if (column.source_dtype != column.target_dtype) {
      for (size_t row = 0; row < rows; ++row) {
        for (int64_t element = 0; element < column.elements; ++element) {
          CastElement(column, plan[row], static_cast<int64_t>(row), element);
        }
      }
      continue;
    }
    const size_t bytes = column.elements * SizeOf(column.source_dtype);
    auto* copy = CopyRows<0>;
    if (bytes == 1) copy = CopyRows<1>;
    if (bytes == 4) copy = CopyRows<4>;
    if (bytes == 8) copy = CopyRows<8>;
    if (bytes == 16) copy = CopyRows<16>;
    if (column.scatter) copy = ScatterRows;
    copy(column, plan, rows, bytes);
  }
}

}  // namespace forebay
