#pragma once

#include <cstddef>
#include <cstdint>

// Also compiled by nvcc, so it includes little.
namespace forebay {

// One column's and its twin's part of ObservationHashes, as work for a GPU.
struct RowHashing {
  static constexpr int kSecretBytes = 192;

  // On the GPU. Each has `rows` rows of `row_bytes`, which is not 0.
  const std::byte* columns[2];
  int64_t rows;
  int64_t row_bytes;
  // Pinned, and two for each row. Each is the seed of the hash that replaces it.
  uint64_t* hashes;
  // XXH3's default one.
  std::byte secret[kSecretBytes];
};

}  // namespace forebay
