#pragma once

#include "core/batch.h"

namespace forebay::server {

// Turns a writer's host batch of any rank into what a table stores: its real frames in row-major
// order, without the mask, cut and sample columns, and with the reward, the flags and the
// collector's columns in their fixed dtypes and shapes.
StatusOr<Batch> ToStoredRows(const Batch& batch);

}  // namespace forebay::server
