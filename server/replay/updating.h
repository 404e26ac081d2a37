#pragma once

#include <functional>

#include "forebay/v1/service.pb.h"
#include "server/replay/table.h"

namespace forebay::server {

// Turns an update's columns into those that Table::Update takes. Any thread may run it.
using PrepareUpdate = std::function<StatusOr<Batch>()>;

// Refuses the columns that cannot change without changing what the table knows of its frames. The
// result keeps `request` alive. No error names the table.
StatusOr<PrepareUpdate> CheckUpdate(const Table& table,
                                    const std::shared_ptr<const v1::UpdateFramesRequest>& request);

}  // namespace forebay::server
