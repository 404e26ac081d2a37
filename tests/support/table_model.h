#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <set>

#include "tests/support/table_rig.h"

namespace forebay::server {

// What the manual says of a table, in the slowest and plainest way.
struct TableModel {
  struct Frame {
    int64_t observation = 0;
    int64_t step = 0;
    double reward = 0;
    Ending ending = Ending::kNone;
    double priority = 1;
    // The key of the step before, whether or not that is still held.
    int64_t before = -1;
    int draws = 0;
  };

  bool Holds(int64_t key) const { return frames.contains(key); }

  Ints Keys() const {
    Ints keys;
    for (const auto& [key, frame] : frames) keys.push_back(key);
    return keys;
  }

  // The key itself and the held steps that follow it, up to `limit` in all.
  Ints RunFrom(int64_t key, int64_t limit = INT64_MAX) const {
    Ints run = {key};
    for (const auto& [later, frame] : frames) {
      if (frame.before == run.back() && std::ssize(run) < limit) run.push_back(later);
    }
    return run;
  }

  Ints Starts(const v1::DrawOptions& draw) const {
    Ints keys = Keys();
    std::erase_if(keys, [&](int64_t key) {
      const Ints run = RunFrom(key);
      if (draw.episodes())
        return frames.at(key).step != 0 || frames.at(run.back()).ending == Ending::kNone;
      return !draw.pad() && std::ssize(run) < draw.slice_len();
    });
    return keys;
  }

  // The one key that an ordered selector must pick. Empty for a random one.
  std::optional<int64_t> Choice(const std::string& kind, const Ints& keys) const {
    const auto lower = [this](int64_t a, int64_t b) {
      return frames.at(a).priority < frames.at(b).priority;
    };
    if (kind == "fifo") return keys.front();
    if (kind == "lifo") return keys.back();
    if (kind == "min_heap") return *std::min_element(keys.begin(), keys.end(), lower);
    if (kind == "max_heap") return *std::max_element(keys.begin(), keys.end(), lower);
    return std::nullopt;
  }

  double Mass(int64_t key) const { return std::pow(frames.at(key).priority + 1e-8, 0.6); }

  int64_t DrawsLeft(int max_times_sampled) const {
    int64_t left = 0;
    for (const auto& [key, frame] : frames) left += max_times_sampled - frame.draws;
    return left;
  }

  std::map<int64_t, Frame> frames;
  double largest_priority = 1;
  int64_t next_key = 0;
};

}  // namespace forebay::server
