#include "server/replay/feeders.h"

#include <algorithm>

#include "core/util/text.h"

namespace forebay::server {

void Feeders::Remove(Feeder& feeder) {
  std::erase(feeders_, &feeder);
  ++deleted_;
  changed_.Notify();
}

bool Feeders::Finished() const {
  return std::all_of(feeders_.begin(), feeders_.end(), std::mem_fn(&Feeder::finished));
}

Status Feeders::FatalError() const {
  Status first;
  for (const Feeder* feeder : feeders_) {
    if (feeder->finished()) continue;
    const Status fatal_error = feeder->FatalError();
    if (fatal_error.ok()) return OkStatus();
    first.Update(fatal_error);
  }
  return first;
}

Status Feeders::TakeErrorForSampler() {
  for (Feeder* feeder : feeders_) FOREBAY_TRY(feeder->TakeErrorForSampler());
  return OkStatus();
}

Status Feeders::CheckDeletion() const {
  if (feeders_.empty()) return OkStatus();
  return Error(StatusCode::kFailedPrecondition, "collector {} feeds it; delete that first",
               Quote(feeders_.front()->name()));
}

Status Feeders::CheckRateLimit() const {
  for (const Feeder* feeder : feeders_) {
    if (feeder->can_wait()) continue;
    return Error(StatusCode::kFailedPrecondition,
                 "it cannot have a rate limit while the sync collector {} feeds it",
                 Quote(feeder->name()));
  }
  return OkStatus();
}

Status Feeders::CheckCapacityWithoutRemover(int64_t capacity) const {
  for (const Feeder* feeder : feeders_) {
    if (feeder->LargestStep() <= capacity) continue;
    return Error(StatusCode::kFailedPrecondition,
                 "collector {} has a worker with {} envs, whose steps cannot go into a capacity of "
                 "{} with no remover",
                 Quote(feeder->name()), feeder->LargestStep(), capacity);
  }
  return OkStatus();
}

}  // namespace forebay::server
