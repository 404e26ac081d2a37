#pragma once

#include <cstdint>
#include <vector>

namespace forebay::server {

// Remembers the hashes of observations that a table's frames have had. A new client's env may begin
// at any of those, so finding it there does not show that it goes on with another client's episode.
//
// Memory is bounded: each hash has one place, and replaces the one there. Episodes' first
// observations, at which new envs most likely begin, have places that later steps do not take.
class SeenObservations {
 public:
  // No hash is 0.
  void Add(uint64_t hash, bool begins_episode) {
    if (hashes_.empty()) hashes_.resize(2 * kPlaces);
    hashes_[StepPlace(hash)] = hash;
    if (begins_episode) hashes_[StartPlace(hash)] = hash;
  }
  bool Contains(uint64_t hash) const {
    return !hashes_.empty() &&
           (hashes_[StepPlace(hash)] == hash || hashes_[StartPlace(hash)] == hash);
  }

  // For checkpoints: calls `visit(hash, begins_episode)` in an order that Add restores them from.
  template <typename Visit>
  void ForEach(Visit visit) const {
    for (size_t place = 0; place < hashes_.size(); ++place) {
      if (hashes_[place] != 0) visit(hashes_[place], place < kPlaces);
    }
  }

 private:
  static constexpr size_t kPlaces = 4096;

  // They use different bits, so two hashes seldom share both places.
  static size_t StartPlace(uint64_t hash) { return (hash >> 32) % kPlaces; }
  static size_t StepPlace(uint64_t hash) { return kPlaces + (hash >> 1) % kPlaces; }

  std::vector<uint64_t> hashes_;
};

}  // namespace forebay::server
