#pragma once

#include <cuda_runtime.h>

#include "core/device/gather.h"

namespace forebay::cuda {

// Launches one kernel for all columns. `host_columns` is read now, to size the grid;
// `columns` is the same array in device memory, as `plan` is.
cudaError_t LaunchGather(const GatherColumn* host_columns, const GatherColumn* columns,
                         int column_count, const int64_t* plan, int64_t rows, cudaStream_t stream);

}  // namespace forebay::cuda
