#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/batch.h"

namespace forebay {

// Hashes of the bytes of one frame's observation and next/observation. They stand in for the bytes,
// which may be cast or on a GPU by the time that the next step comes. Both are odd.
struct ObservationHashes {
  uint64_t current;
  uint64_t next;
};

// The positions of the columns that the hashes cover: "observation" and those under it, as far as
// each has a next/ column of the same dtype and size, which is the pair's second.
std::vector<std::pair<size_t, size_t>> ObservationPairs(const Schema& schema);

// Of the given rows of a host batch. Empty if it has no such pair.
std::vector<ObservationHashes> HashObservations(const Batch& batch, std::span<const int64_t> rows);
// The same values for all rows of a GPU batch, as work on a stream. `hashes` is pinned.
Status HashObservationsOn(Stream& stream, const Batch& on_gpu, ObservationHashes* hashes);

// Checkpoints hold such values, so the function must never change.
uint64_t HashBytes(std::span<const std::byte> bytes, uint64_t seed = 0);

}  // namespace forebay
