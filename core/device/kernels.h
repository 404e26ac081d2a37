#pragma once

#include <cuda_runtime.h>

#include "core/device/gather.h"
#include "core/device/row_hash.h"

namespace forebay::cuda {

// Launches one kernel for all columns. `host_columns` is read now, to size the grid;
// `columns` is the same array in device memory, as the plans are.
cudaError_t LaunchGather(const PlannedColumn* host_columns, const PlannedColumn* columns,
                         int column_count, cudaStream_t stream);

cudaError_t LaunchHash(RowHashing work, cudaStream_t stream);

}  // namespace forebay::cuda
