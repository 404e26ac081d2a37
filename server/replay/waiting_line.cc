#include "server/replay/waiting_line.h"

#include <algorithm>
#include <utility>

namespace forebay::server {

bool WaitingLine::Place::Ask(bool admitted, bool prefetching) {
  if (!IsNext(admitted, prefetching)) return false;
  TakeTurn();
  return true;
}

bool WaitingLine::Place::IsNext(bool admitted, bool prefetching) {
  Join(prefetching);
  if (holds_others_up_ && !claims_turn_()) WakeThoseBehind();
  if (!admitted) return false;
  for (const auto& [rank, place] : line_.places_) {
    if (place == this) break;
    if (!place->claims_turn_()) continue;
    place->holds_others_up_ = true;
    return false;
  }
  return true;
}

void WaitingLine::Place::TakeTurn() {
  if (rank_) line_.front_ = std::max(line_.front_, position_.value_or(0));
  Leave();
}

void WaitingLine::Place::Join(bool prefetching) {
  if (rank_) {
    if (std::get<bool>(*rank_) == prefetching) return;
    Leave();
  }
  const int64_t position = std::max(position_.value_or(line_.back_), line_.front_ - max_lag_);
  position_ = position;
  line_.back_ = std::max(line_.back_, position);
  line_.places_.emplace(rank_.emplace(prefetching, position, line_.arrivals_++), this);
}

void WaitingLine::Place::Leave() {
  if (rank_) line_.places_.erase(*rank_);
  rank_.reset();
  WakeThoseBehind();
}

void WaitingLine::Place::WakeThoseBehind() {
  if (std::exchange(holds_others_up_, false)) line_.changed_.Notify();
}

}  // namespace forebay::server
