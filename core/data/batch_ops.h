#pragma once

#include <span>
#include <vector>

#include "core/batch.h"
#include "core/device/gather.h"

namespace forebay {

// What Gather needs to fill `target` from `source`, whose columns correspond by position.
std::vector<GatherColumn> GatherColumns(const Batch& source, const Batch& target);

// Joins batches along their first axis. Entry i of part p goes to places[p][i], and those name each
// place once. The parts have the same columns, other axes and device. It waits for a GPU's copies.
StatusOr<Batch> Interleave(std::span<const Batch> parts,
                           std::span<const std::vector<int64_t>> places);

// The functions below work on host batches.

// A batch of `shape` whose row i is the source's row plan[i], or zeros for kZeroRow.
StatusOr<Batch> GatherRows(const Batch& source, std::span<const int64_t> plan, Shape shape);

// The rows of all parts, which share a schema, under the shape {rows}. There is at least one.
StatusOr<Batch> Concatenate(std::span<const Batch> parts);

// A view that keeps `owner` alive for as long as any of its columns is held.
Batch KeepingAlive(const Batch& batch, std::shared_ptr<const void> owner);

// A batch of one column: the source's column `index` in the dtype and shape of `as`, which has
// as many elements.
StatusOr<Batch> CastColumn(const Batch& source, size_t index, const Column& as,
                           const CastChain& chain = {});

}  // namespace forebay
