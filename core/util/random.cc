#include "core/util/random.h"

#include <random>

#include "fmt/format.h"

namespace forebay {

uint64_t FreshSeed() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

std::string UniqueToken() { return fmt::format("{:016x}{:016x}", FreshSeed(), FreshSeed()); }

}  // namespace forebay
