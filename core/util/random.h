#pragma once

#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <numbers>
#include <string>
#include <string_view>

namespace forebay {

// SplitMix64. The standard distributions differ between libraries; these give the same values for
// a seed everywhere, and the whole state is one integer. Not thread-safe.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  // As a seed, it goes on from here.
  uint64_t state() const { return state_; }

  uint64_t Bits() {
    uint64_t bits = state_ += 0x9E3779B97F4A7C15;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
  }

  // In [0, bound). The bias is at most bound / 2^64.
  int64_t Below(int64_t bound) {
    return static_cast<int64_t>((static_cast<__uint128_t>(Bits()) * bound) >> 64);
  }

  // In [0, 1).
  double Uniform() { return static_cast<double>(Bits() >> 11) * 0x1p-53; }
  double Uniform(double low, double high) { return low + (high - low) * Uniform(); }

  double Normal() {
    const double radius = std::sqrt(-2 * std::log(1 - Uniform()));
    return radius * std::cos(2 * std::numbers::pi * Uniform());
  }

 private:
  uint64_t state_;
};

// A seed for one use, unrelated to that of any other root or path, however close.
inline uint64_t MixSeed(uint64_t root, std::initializer_list<uint64_t> path) {
  uint64_t seed = Random(root).Bits();
  for (const uint64_t part : path) seed = Random(seed ^ part).Bits();
  return seed;
}

// The same for a name. Checkpoints hold such values, so it must never change.
inline uint64_t MixText(uint64_t root, std::string_view text) {
  uint64_t seed = MixSeed(root, {text.size()});
  for (const char byte : text) seed = MixSeed(seed, {static_cast<uint8_t>(byte)});
  return seed;
}

// From the operating system.
uint64_t FreshSeed();
std::string UniqueToken();

}  // namespace forebay
