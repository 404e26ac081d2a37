#include "core/device/convert.h"
#include "core/device/kernels.h"

namespace forebay::cuda {
namespace {

constexpr int kThreadsPerBlock = 256;
// Enough to fill any current GPU; threads stride over what is left.
constexpr int64_t kMaxBlocks = 4096;

// The widest load that the column's rows, its groups and both of its ends are aligned to.
__host__ __device__ int64_t WordBytes(const GatherColumn& column) {
  const uint64_t bits = reinterpret_cast<uintptr_t>(column.source) |
                        reinterpret_cast<uintptr_t>(column.target) |
                        static_cast<uint64_t>(column.group_bytes) |
                        static_cast<uint64_t>(column.elements * SizeOf(column.source_dtype)) | 16U;
  return static_cast<int64_t>(bits & (~bits + 1));
}

__host__ __device__ bool MovesElements(const GatherColumn& column) {
  return column.casts() || column.stack > 0;
}

// A thread moves one unit at a time: a word of a plain copy, or else an element.
__host__ __device__ int64_t UnitsPerRow(const GatherColumn& column) {
  if (MovesElements(column)) return column.elements;
  return column.elements * SizeOf(column.source_dtype) / WordBytes(column);
}

// Calls `move` with the row and the place in it of each of this thread's units. Neighbouring
// threads take neighbouring units, so accesses coalesce.
template <typename Move>
__device__ void ForEachUnit(int64_t rows, int64_t units_per_row, Move move) {
  const int64_t stride = static_cast<int64_t>(gridDim.x) * blockDim.x;
  for (int64_t unit = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
       unit < rows * units_per_row; unit += stride) {
    const int64_t row = unit / units_per_row;
    move(row, unit - row * units_per_row);
  }
}

template <typename Word>
__device__ void CopyWords(const GatherColumn& in_memory, const int64_t* plan, int64_t rows) {
  // In registers, or each store could have changed it.
  const GatherColumn column = in_memory;
  const int64_t words = UnitsPerRow(column);
  const auto* const source = reinterpret_cast<const Word*>(column.source);
  ForEachUnit(rows, words, [&](int64_t row, int64_t word) {
    const int64_t planned = plan[row];
    if (!column.scatter) {
      reinterpret_cast<Word*>(column.TargetOf(row))[word] =
          planned == kZeroRow ? Word{} : source[planned * words + word];
    } else if (planned != kZeroRow) {
      reinterpret_cast<Word*>(column.target)[planned * words + word] = source[row * words + word];
    }
  });
}

__device__ void MoveElements(const GatherColumn& column, const int64_t* plan, int64_t rows) {
  const int64_t from_size = SizeOf(column.source_dtype);
  const int64_t to_size = SizeOf(column.target_dtype);
  ForEachUnit(rows, column.elements, [&](int64_t row, int64_t element) {
    std::byte* const to = column.TargetOf(row, element);
    if (plan[row] == kZeroRow) {
      memset(to, 0, to_size);
      return;
    }
    const std::byte* const from =
        column.source + (plan[row] * column.elements + element) * from_size;
    if (column.casts()) {
      CastValue(column, from, to);
    } else {
      memcpy(to, from, to_size);
    }
  });
}

// blockIdx.y picks the column.
__global__ void GatherKernel(const PlannedColumn* columns) {
  const GatherColumn& column = columns[blockIdx.y].column;
  const int64_t* const plan = columns[blockIdx.y].plan;
  const int64_t rows = columns[blockIdx.y].rows;
  if (MovesElements(column)) return MoveElements(column, plan, rows);
  switch (WordBytes(column)) {
    case 16:
      return CopyWords<uint4>(column, plan, rows);
    case 8:
      return CopyWords<uint64_t>(column, plan, rows);
    case 4:
      return CopyWords<uint32_t>(column, plan, rows);
    case 2:
      return CopyWords<uint16_t>(column, plan, rows);
    default:
      return CopyWords<uint8_t>(column, plan, rows);
  }
}

}  // namespace

cudaError_t LaunchGather(const PlannedColumn* host_columns, const PlannedColumn* columns,
                         int column_count, cudaStream_t stream) {
  int64_t blocks = 1;
  for (int i = 0; i < column_count; ++i) {
    const int64_t wanted =
        (host_columns[i].rows * UnitsPerRow(host_columns[i].column) + kThreadsPerBlock - 1) /
        kThreadsPerBlock;
    if (wanted > blocks) blocks = wanted < kMaxBlocks ? wanted : kMaxBlocks;
  }
  // Not <<< >>>, so that this file also compiles as plain C++ against the simulated runtime.
  void* arguments[] = {&columns};
  return cudaLaunchKernel(GatherKernel, dim3(static_cast<unsigned>(blocks), column_count),
                          dim3(kThreadsPerBlock), arguments, 0, stream);
}

}  // namespace forebay::cuda
