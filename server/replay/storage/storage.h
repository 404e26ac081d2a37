#pragma once

#include <span>

#include "core/batch.h"
#include "core/device/stream.h"

namespace forebay::server {

// Copies host `rows`, pinned if `storage` is on a GPU, into the rows of `storage` that `plan`
// names, or nowhere for kZeroRow. Their columns correspond by position. It does not wait for a GPU,
// so the caller has `stream` hold the rows.
Status StoreRows(const Batch& rows, std::span<const int64_t> plan, const Batch& storage,
                 Stream& stream);

// Uninitialised rows for a table, exactly as large as asked.
StatusOr<Batch> AllocateStorage(SchemaPtr schema, int64_t rows, Device device);

}  // namespace forebay::server
