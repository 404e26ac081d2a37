#pragma once

#include <cstddef>
#include <cstdint>

#include "core/data/dtype.h"

// Also compiled by nvcc, so it includes little.
namespace forebay {

// In a plan, which gives the source row of each output row: fill this one with zeros.
inline constexpr int64_t kZeroRow = -1;

// Multiplies by `scale`, and casts to `dtype`.
struct CastStep {
  DType dtype = {};
  double scale = 1;
};

struct CastChain {
  static constexpr int kMaxSteps = 4;

  int count = 0;
  CastStep steps[kMaxSteps];
};

// One column of a gather. Both ends hold rows of `elements` values, with no gaps but for groups.
struct GatherColumn {
  FOREBAY_HOST_DEVICE bool casts() const { return source_dtype != target_dtype || chain.count > 0; }

  // Where a row of the plan goes. Not for a scatter.
  FOREBAY_HOST_DEVICE std::byte* TargetOf(int64_t row) const {
    const int64_t group = group_rows > 0 ? row / group_rows : 0;
    return target + group * group_bytes +
           (row - group * group_rows) * elements * SizeOf(target_dtype);
  }

  // Where one value of a row goes.
  FOREBAY_HOST_DEVICE std::byte* TargetOf(int64_t row, int64_t element) const {
    if (stack == 0) return TargetOf(row) + element * SizeOf(target_dtype);
    const int64_t image = row % stack;
    const int64_t piece = element / piece_elements * stack + image;
    return TargetOf(row - image) +
           (piece * piece_elements + element % piece_elements) * SizeOf(target_dtype);
  }

  const std::byte* source;
  std::byte* target;
  DType source_dtype;
  DType target_dtype;
  int64_t elements;
  // The plan gives the target row of each source row instead, or kZeroRow to leave that row out.
  // No target row is named twice, and the dtypes are the same.
  bool scatter = false;
  // In place of one plain cast. It ends in the target's dtype.
  CastChain chain;
  // If not 0, the target's rows lie in groups of this many, which begin `group_bytes` apart. So one
  // gather fills several batches.
  int64_t group_rows = 0;
  int64_t group_bytes = 0;
  // If not 0, each `stack` rows of the plan are interleaved in the target, `piece_elements` values
  // of each in turn, as the images of a channel-last stack are. The plan and its groups hold whole
  // stacks. Not for a scatter.
  int64_t stack = 0;
  int64_t piece_elements = 0;
};

// A column with a plan of its own.
struct PlannedColumn {
  GatherColumn column;
  const int64_t* plan;
  int64_t rows;
};

void GatherOnHost(const GatherColumn* columns, size_t column_count, const int64_t* plan,
                  size_t rows);
// Fills only the rows from `first` up to `end`, which hold whole stacks. A scatter is not split, so
// its `first` is 0.
void GatherRowsOnHost(const GatherColumn& column, const int64_t* plan, int64_t first, int64_t end);

}  // namespace forebay
