#pragma once

#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/replay/index/keys.h"
#include "server/replay/index/tail.h"

namespace forebay::server {

// Frames that a later one may name as the step before it: the last of an env's episode, by that
// env, and a copied frame, by the key that it had. Each is named once.
class NamedFrames {
 public:
  // A source, and the env or the key.
  using Name = std::pair<uint64_t, int64_t>;
  using Entry = std::pair<Name, Tail>;

  explicit NamedFrames(const Keys& keys) : keys_(keys) {}

  void Put(Name name, int64_t key, Slot slot) {
    frames_[name] = {key, slot};
    if (frames_.size() >= forget_at_) ForgetDeparted();
  }

  // Sets the placement's key and slot, if a frame has that name.
  void Take(Name name, Placement& placement) {
    if (const auto found = frames_.extract(name))
      std::tie(placement.key, placement.slot) = found.mapped();
  }

  void Forget(uint64_t source) {
    absl::erase_if(frames_, [source](const auto& entry) { return entry.first.first == source; });
    if (frames_.size() < frames_.capacity() / 8) frames_.rehash(0);
  }

  void ForgetDeparted() {
    absl::erase_if(frames_, [this](const auto& entry) {
      const auto [key, slot] = entry.second;
      return slot == kNoSlot || keys_.KeyOf(slot) != key;
    });
    frames_.rehash(0);
    forget_at_ = std::max(kAlwaysKept, 2 * frames_.size());
  }

  int64_t bytes() const {
    return static_cast<int64_t>(frames_.capacity() * (sizeof(decltype(frames_)::value_type) + 1));
  }

  // For checkpoints.
  std::vector<Entry> Copy() const {
    std::vector<Entry> entries;
    entries.reserve(frames_.size());
    for (const auto& [name, frame] : frames_)
      entries.emplace_back(name, Tail{.key = frame.first, .slot = frame.second});
    return entries;
  }

 private:
  static constexpr size_t kAlwaysKept = 4096;

  const Keys& keys_;
  absl::flat_hash_map<Name, std::pair<int64_t, Slot>> frames_;
  size_t forget_at_ = kAlwaysKept;
};

}  // namespace forebay::server
