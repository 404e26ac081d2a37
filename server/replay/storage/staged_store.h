#pragma once

#include "server/replay/storage/row_store.h"

namespace forebay::server {

// A write from the host of up to this many bytes is staged, and so need not be pinned.
inline constexpr int64_t kMaxStagedWriteBytes = 256 << 10;

// Wraps a store on a GPU, so that small writes and single images collect in pinned memory. They go
// up together when that is full, or when the store is next read.
std::unique_ptr<RowStore> WithStagedWrites(std::unique_ptr<RowStore> on_gpu, CopyQueue& queue);

}  // namespace forebay::server
