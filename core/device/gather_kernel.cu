#include "core/device/convert.h"
#include "core/device/gather_kernel.h"

namespace forebay::cuda {
namespace {

constexpr int kThreadsPerBlock = 256;
// Enough to fill any current GPU; threads stride over what is left.
constexpr int64_t kMaxBlocks = 4096;

// The widest load that the column's rows and both of its ends are aligned to.
__host__ __device__ int64_t WordBytes(const GatherColumn& column) {
  const uint64_t bits = reinterpret_cast<uintptr_t>(column.source) |
                        reinterpret_cast<uintptr_t>(column.target) |
                        static_cast<uint64_t>(column.elements * SizeOf(column.source_dtype)) | 16U;
  return static_cast<int64_t>(bits & (~bits + 1));
}

// A thread moves one unit at a time: a word of a copy, or an element of a cast.
__host__ __device__ int64_t UnitsPerRow(const GatherColumn& column) {
  if (column.source_dtype != column.target_dtype) return column.elements;
  return column.elements * SizeOf(column.source_dtype) / WordBytes(column);
}

template <typename Word>
__device__ void CopyWord(const GatherColumn& column, int64_t planned, int64_t in_order) {
  const auto* const source = reinterpret_cast<const Word*>(column.source);
  auto* const target = reinterpret_cast<Word*>(column.target);
  if (!column.scatter) {
    target[in_order] = planned >= 0 ? source[planned] : Word{};
  } else if (planned >= 0) {
    target[planned] = source[in_order];
  }
}

// blockIdx.y picks the column. Neighbouring threads take neighbouring units, so accesses coalesce.
__global__ void GatherKernel(const GatherColumn* columns, const int64_t* plan, int64_t rows) {
  const GatherColumn column = columns[blockIdx.y];
  const int64_t units_per_row = UnitsPerRow(column);
  const int64_t word_bytes = WordBytes(column);
  const int64_t stride = static_cast<int64_t>(gridDim.x) * blockDim.x;
  for (int64_t unit = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
       unit < rows * units_per_row; unit += stride) {
    const int64_t row = unit / units_per_row;
    const int64_t within = unit - row * units_per_row;
    // Negative for kZeroRow.
    const int64_t planned = plan[row] * units_per_row + within;
    if (column.source_dtype != column.target_dtype) {
      CastElement(column, plan[row], row, within);
    } else if (word_bytes == 16) {
      CopyWord<uint4>(column, planned, unit);
    } else if (word_bytes == 8) {
      CopyWord<uint64_t>(column, planned, unit);
    } else if (word_bytes == 4) {
      CopyWord<uint32_t>(column, planned, unit);
    } else if (word_bytes == 2) {
      CopyWord<uint16_t>(column, planned, unit);
    } else {
      CopyWord<uint8_t>(column, planned, unit);
    }
  }
}

}  // namespace

cudaError_t LaunchGather(const GatherColumn* host_columns, const GatherColumn* columns,
                         int column_count, const int64_t* plan, int64_t rows, cudaStream_t stream) {
  int64_t blocks = 1;
  for (int i = 0; i < column_count; ++i) {
    const int64_t wanted =
        (rows * UnitsPerRow(host_columns[i]) + kThreadsPerBlock - 1) / kThreadsPerBlock;
    if (wanted > blocks) blocks = wanted < kMaxBlocks ? wanted : kMaxBlocks;
  }
  // Not <<< >>>, so that this file also compiles as plain C++ against the simulated runtime.
  void* arguments[] = {&columns, &plan, &rows};
  return cudaLaunchKernel(GatherKernel, dim3(static_cast<unsigned>(blocks), column_count),
                          dim3(kThreadsPerBlock), arguments, 0, stream);
}

}  // namespace forebay::cuda
