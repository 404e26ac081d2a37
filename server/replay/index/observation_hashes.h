#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/batch.h"

namespace forebay::server {

// Hashes of the bytes of one frame's observation and next/observation. They stand in for the bytes,
// which may be cast or on a GPU by the time that the next step comes. Both are odd.
struct ObservationHashes {
  uint64_t current;
  uint64_t next;
};

// Of the given rows of a host batch. They cover "observation" and the columns under it, as far as
// each has a next/ column of the same dtype and size. Empty if none has.
std::vector<ObservationHashes> HashObservations(const Batch& batch, std::span<const int64_t> rows);

// Checkpoints hold such values, so the function must never change.
uint64_t HashBytes(std::span<const std::byte> bytes, uint64_t seed = 0);

}  // namespace forebay::server
