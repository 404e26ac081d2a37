#pragma once

#include <bitset>
#include <cstdint>
#include <memory>
#include <vector>

namespace forebay::server {

// Bits that begin unset. Their memory is taken a page at a time, as they are set: all of it at once
// would hold the table's domain for tens of milliseconds.
class LazyBits {
 public:
  explicit LazyBits(int64_t size) : size_(size), pages_((size + kPageBits - 1) / kPageBits) {}

  int64_t size() const { return size_; }

  bool operator[](uint64_t index) const {
    const auto& page = pages_[index / kPageBits];
    return page != nullptr && (*page)[index % kPageBits];
  }

  void Set(uint64_t index) {
    auto& page = pages_[index / kPageBits];
    if (page == nullptr) page = std::make_unique<std::bitset<kPageBits>>();
    (*page)[index % kPageBits] = true;
  }

 private:
  static constexpr uint64_t kPageBits = 32768;

  int64_t size_;
  std::vector<std::unique_ptr<std::bitset<kPageBits>>> pages_;
};

}  // namespace forebay::server
