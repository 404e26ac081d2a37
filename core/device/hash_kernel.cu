// HashBytes for rows on a GPU: the 64-bit XXH3 with a seed, which its library has only for hosts.
// The two must agree on every bit, since frames from both are compared.

#include <cstring>

#include "core/device/kernels.h"

namespace forebay::cuda {
namespace {

constexpr uint64_t kPrime32A = 0x9E3779B1;
constexpr uint64_t kPrime32B = 0x85EBCA77;
constexpr uint64_t kPrime32C = 0xC2B2AE3D;
constexpr uint64_t kPrime64A = 0x9E3779B185EBCA87;
constexpr uint64_t kPrime64B = 0xC2B2AE3D27D4EB4F;
constexpr uint64_t kPrime64C = 0x165667B19E3779F9;
constexpr uint64_t kPrime64D = 0x85EBCA77C2B2AE63;
constexpr uint64_t kPrime64E = 0x27D4EB2F165667C5;
constexpr uint64_t kLowHalf = 0xFFFFFFFF;

// A GPU would load a word of unknown alignment byte by byte.
__device__ uint64_t Word32(const std::byte* from) {
  uint32_t word = 0;
  if (reinterpret_cast<uintptr_t>(from) % 4 == 0) {
    memcpy(&word, __builtin_assume_aligned(from, 4), 4);
  } else {
    memcpy(&word, from, 4);
  }
  return word;
}

__device__ uint64_t Word64(const std::byte* from) { return Word32(from) | Word32(from + 4) << 32; }

__device__ uint64_t Reversed(uint64_t word) {
  uint64_t reversed = 0;
  for (int i = 0; i < 8; ++i, word >>= 8) reversed = reversed << 8 | (word & 0xFF);
  return reversed;
}

__device__ uint64_t Rotated(uint64_t word, int bits) { return word << bits | word >> (64 - bits); }
__device__ uint64_t Shifted(uint64_t word, int bits) { return word ^ word >> bits; }
__device__ uint64_t Avalanche(uint64_t word) {
  return Shifted(Shifted(word, 37) * 0x165667919E3779F9, 32);
}

__device__ uint64_t FoldedProduct(uint64_t a, uint64_t b) {
  const __uint128_t product = static_cast<__uint128_t>(a) * b;
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

// The hash of one row, which takes another course for each range of sizes.
struct RowHasher {
  __device__ uint64_t Hash() const {
    if (size <= 8) return size <= 3 ? UpTo3() : UpTo8();
    if (size <= 128) return size <= 16 ? UpTo16() : UpTo128();
    return size <= 240 ? UpTo240() : InStripes();
  }

  __device__ uint64_t ByteAt(uint64_t at) const { return static_cast<uint64_t>(row[at]); }
  __device__ uint64_t SecretPair(int at) const {
    return Word64(secret + at) ^ Word64(secret + at + 8);
  }
  __device__ uint64_t Mix(uint64_t at, uint64_t secret_at) const {
    return FoldedProduct(Word64(row + at) ^ (Word64(secret + secret_at) + seed),
                         Word64(row + at + 8) ^ (Word64(secret + secret_at + 8) - seed));
  }

  __device__ uint64_t UpTo3() const {
    const uint64_t packed = ByteAt(size - 1) | size << 8 | ByteAt(0) << 16 | ByteAt(size / 2) << 24;
    const uint64_t keyed = packed ^ ((Word32(secret) ^ Word32(secret + 4)) + seed);
    return Shifted(Shifted(Shifted(keyed, 33) * kPrime64B, 29) * kPrime64C, 32);
  }

  __device__ uint64_t UpTo8() const {
    constexpr uint64_t kFactor = 0x9FB21C651E98DF25;
    const uint64_t wide_seed = seed ^ Reversed(seed & kLowHalf);
    uint64_t word = (Word32(row) << 32 | Word32(row + size - 4)) ^ (SecretPair(8) - wide_seed);
    word = (word ^ Rotated(word, 49) ^ Rotated(word, 24)) * kFactor;
    return Shifted((word ^ ((word >> 35) + size)) * kFactor, 28);
  }

  __device__ uint64_t UpTo16() const {
    const uint64_t head = Word64(row) ^ (SecretPair(24) + seed);
    const uint64_t tail = Word64(row + size - 8) ^ (SecretPair(40) - seed);
    return Avalanche(size + Reversed(head) + tail + FoldedProduct(head, tail));
  }

  __device__ uint64_t UpTo128() const {
    uint64_t sum = size * kPrime64A;
    for (uint64_t at = 0; 2 * at < size; at += 16)
      sum += Mix(at, 2 * at) + Mix(size - 16 - at, 2 * at + 16);
    return Avalanche(sum);
  }

  __device__ uint64_t UpTo240() const {
    uint64_t sum = size * kPrime64A;
    for (uint64_t at = 0; at < 128; at += 16) sum += Mix(at, at);
    sum = Avalanche(sum);
    for (uint64_t at = 128; at + 16 <= size; at += 16) sum += Mix(at, at - 125);
    return Avalanche(sum + Mix(size - 16, 119));
  }

  __device__ static void AddStripe(uint64_t* lanes, const std::byte* stripe, const std::byte* key) {
    for (int64_t i = 0; i < 8; ++i) {
      const uint64_t word = Word64(stripe + 8 * i);
      const uint64_t keyed = word ^ Word64(key + 8 * i);
      lanes[i ^ 1] += word;
      lanes[i] += (keyed & kLowHalf) * (keyed >> 32);
    }
  }

  __device__ uint64_t InStripes() const {
    uint64_t seeded[RowHashing::kSecretBytes / 8];
    for (int64_t i = 0; i < RowHashing::kSecretBytes / 8; ++i)
      seeded[i] = Word64(secret + 8 * i) + (i % 2 == 0 ? seed : 0 - seed);
    const auto* const key = reinterpret_cast<const std::byte*>(seeded);
    uint64_t lanes[] = {kPrime32C, kPrime64A, kPrime64B, kPrime64C,
                        kPrime64D, kPrime32B, kPrime64E, kPrime32A};
    for (uint64_t stripe = 0; stripe < (size - 1) / 64; ++stripe) {
      AddStripe(lanes, row + 64 * stripe, key + 8 * (stripe % 16));
      if (stripe % 16 < 15) continue;
      for (int i = 0; i < 8; ++i) lanes[i] = (Shifted(lanes[i], 47) ^ seeded[16 + i]) * kPrime32A;
    }
    AddStripe(lanes, row + size - 64, key + 121);
    uint64_t sum = size * kPrime64A;
    for (int64_t i = 0; i < 8; i += 2) {
      sum += FoldedProduct(lanes[i] ^ Word64(key + 11 + 8 * i),
                           lanes[i + 1] ^ Word64(key + 19 + 8 * i));
    }
    return Avalanche(sum);
  }

  const std::byte* row;
  uint64_t size;
  const std::byte* secret;
  uint64_t seed;
};

// A thread has one row, and blockIdx.y picks the column.
__global__ void HashKernel(RowHashing work) {
  const int64_t row = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (row >= work.rows) return;
  uint64_t& hash = work.hashes[2 * row + blockIdx.y];
  const RowHasher hasher = {work.columns[blockIdx.y] + row * work.row_bytes,
                            static_cast<uint64_t>(work.row_bytes), work.secret, hash};
  hash = hasher.Hash() | 1;
}

}  // namespace

cudaError_t LaunchHash(RowHashing work, cudaStream_t stream) {
  // Small blocks spread a few thousand rows over the whole GPU.
  constexpr int kThreads = 64;
  void* arguments[] = {&work};
  return cudaLaunchKernel(HashKernel, dim3(static_cast<unsigned>(work.rows / kThreads + 1), 2),
                          dim3(kThreads), arguments, 0, stream);
}

}  // namespace forebay::cuda
