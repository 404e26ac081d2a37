#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <tuple>

#include "server/runtime/scheduler.h"

namespace forebay::server {

// Decides which of a table's waiting writers, or of its waiting samplers, goes next.
//
// Callers that stay, such as streams and collectors, get even shares of frames: the one that has
// had the fewest goes first (start-time fair queueing). A caller that has never been served joins
// at the back, so single calls are first come, first served. A caller that cannot go holds nobody
// up. Not thread-safe.
class WaitingLine {
 public:
  class Place;

  // `changed` is what the callers listen to. It outlives the line, and the line its places.
  explicit WaitingLine(Signal& changed) : changed_(changed) {}

  bool empty() const { return places_.empty(); }

 private:
  // Whether the caller is only prefetching, its position in frames, and its order of arrival.
  using Rank = std::tuple<bool, int64_t, int64_t>;

  Signal& changed_;
  std::map<Rank, Place*> places_;
  // The furthest position that has been served, and the furthest that has joined.
  int64_t front_ = 0;
  int64_t back_ = 0;
  int64_t arrivals_ = 0;
};

// One caller's standing in a line.
class WaitingLine::Place {
 public:
  // Those behind the caller wait while `claims_turn` is true, so the caller must then call Ask or
  // Leave after the line's signal. A caller that was away makes up for at most `max_lag` frames.
  Place(WaitingLine& line, std::function<bool()> claims_turn, int64_t max_lag = 0)
      : line_(line), claims_turn_(std::move(claims_turn)), max_lag_(max_lag) {}
  ~Place() { Leave(); }
  Place(const Place&) = delete;
  Place& operator=(const Place&) = delete;

  // Whether the caller may go now, given that the table has `admitted` it. If not, it is in line.
  // A caller that is `prefetching` stands behind all that are not.
  bool Ask(bool admitted, bool prefetching = false);
  // The two halves of Ask, for a caller that must keep its place while it waits for memory.
  bool IsNext(bool admitted, bool prefetching = false);
  void TakeTurn();
  // For a new caller that is to make up for its late start, in place of joining at the back.
  void StartBehind() { position_ = 0; }
  // Counts the frames of the turn that Ask gave.
  void CountServed(int64_t frames) { position_ = position_.value_or(0) + frames; }
  void Leave();

 private:
  void Join(bool prefetching);
  void WakeThoseBehind();

  WaitingLine& line_;
  const std::function<bool()> claims_turn_;
  const int64_t max_lag_;
  std::optional<int64_t> position_;
  // Set while in line.
  std::optional<Rank> rank_;
  // Another caller was admitted, and waits only for this one.
  bool holds_others_up_ = false;
};

}  // namespace forebay::server
