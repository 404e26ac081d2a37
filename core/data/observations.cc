#include "core/data/observations.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cstring>

#include "core/data/columns.h"
#include "core/device/cuda.h"

namespace forebay {

std::vector<std::pair<size_t, size_t>> ObservationPairs(const Schema& schema) {
  std::vector<std::pair<size_t, size_t>> pairs;
  for (size_t i = 0; i < schema.size(); ++i) {
    const Column& given = schema[i];
    if (given.name != column::kObservation && !given.name.starts_with("observation/")) continue;
    const std::optional<size_t> next = schema.Find("next/" + given.name);
    if (next && given.bytes() > 0 && schema[*next].dtype == given.dtype &&
        schema[*next].elements() == given.elements()) {
      pairs.emplace_back(i, *next);
    }
  }
  return pairs;
}

uint64_t HashBytes(std::span<const std::byte> bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed) | 1;
}

std::vector<ObservationHashes> HashObservations(const Batch& batch, std::span<const int64_t> rows) {
  std::vector<ObservationHashes> hashes;
  for (const auto& [current_column, next_column] : ObservationPairs(batch.schema())) {
    hashes.resize(rows.size());
    const auto bytes = static_cast<size_t>(batch.schema()[current_column].bytes());
    const std::byte* last_next = nullptr;
    uint64_t last_seed = 0;
    for (size_t i = 0; i < rows.size(); ++i) {
      const std::byte* const current = batch.data(current_column) + rows[i] * bytes;
      const std::byte* const next = batch.data(next_column) + rows[i] * bytes;
      // A row mostly begins where the one before it ended, and comparing is faster than hashing.
      const bool repeats =
          i > 0 && hashes[i].current == last_seed && std::memcmp(current, last_next, bytes) == 0;
      hashes[i].current =
          repeats ? hashes[i - 1].next : HashBytes({current, bytes}, hashes[i].current);
      last_next = next;
      last_seed = hashes[i].next;
      hashes[i].next = HashBytes({next, bytes}, last_seed);
    }
  }
  return hashes;
}

Status HashObservationsOn(Stream& stream, const Batch& on_gpu, ObservationHashes* hashes) {
  std::fill_n(hashes, on_gpu.rows(), ObservationHashes{});
  RowHashing work = {.rows = on_gpu.rows(), .hashes = reinterpret_cast<uint64_t*>(hashes)};
  static_assert(sizeof(XXH3_kSecret) == sizeof(work.secret));
  std::memcpy(work.secret, XXH3_kSecret, sizeof(work.secret));
  for (const auto& [current, next] : ObservationPairs(on_gpu.schema())) {
    work.columns[0] = on_gpu.data(current);
    work.columns[1] = on_gpu.data(next);
    work.row_bytes = on_gpu.schema()[current].bytes();
    FOREBAY_TRY(cuda::HashRowsOn(stream, work));
  }
  return OkStatus();
}

}  // namespace forebay
