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
};

void GatherOnHost(const GatherColumn* columns, size_t column_count, const int64_t* plan,
                  size_t rows);

}  // namespace forebay
