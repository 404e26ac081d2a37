#include "core/device/fences.h"

#include "core/device/cuda.h"

namespace forebay {

void Fences::Place() {
  std::erase_if(unfenced_, [this](StreamUser user) {
    StatusOr<std::unique_ptr<Event>> event = cuda::RecordOn(user);
    if (!event.ok()) return false;
    events_.push_back(*std::move(event));
    return true;
  });
}

bool Fences::Passed() {
  Place();
  while (!events_.empty() && events_.back()->Done().value_or(false)) events_.pop_back();
  return empty();
}

bool Fences::Await() {
  Place();
  while (!events_.empty() && events_.back()->Wait().ok()) events_.pop_back();
  return empty();
}

}  // namespace forebay
