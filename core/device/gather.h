#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"

// Also compiled by nvcc, so it includes little.
namespace forebay {

// In a plan, which gives the source row of each output row: fill this one with zeros.
inline constexpr int64_t kZeroRow = -1;

// One column of a gather. Both ends hold rows of `elements` values with no gaps.
struct GatherColumn {
  const std::byte* source;
  std::byte* target;
  DType source_dtype;
  DType target_dtype;
  int64_t elements;
  // The plan gives the target row of each source row instead, or kZeroRow to leave that row out.
  // No target row is named twice, and the dtypes are the same.
  bool scatter = false;
};

void GatherOnHost(const GatherColumn* columns, size_t column_count, const int64_t* plan,
                  size_t rows);

}  // namespace forebay
