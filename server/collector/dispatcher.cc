#include "server/collector/dispatcher.h"

#include <algorithm>

namespace forebay::server {

void Dispatcher::Grant(Worker& worker, int64_t steps, int64_t sharers) {
  Session& session = worker.session;
  const int64_t first = session.steps_received + worker.credit();
  const int64_t added = steps - worker.queue.steps() - worker.credit();
  if (added <= 0) return;
  if (const int64_t unassigned = UnassignedRandomFrames(); unassigned > 0) {
    const int64_t share =
        CeilDivide(unassigned, std::max<int64_t>(sharers, 1) * session.layout.envs);
    session.orders.random_limit = first + std::min(added, share);
  }
  session.orders.step_limit = first + added;
  session.steps_allowed = std::max(session.steps_allowed, first + added);
  session.link->OrdersChanged();
}

void Dispatcher::Stop(Worker& worker) {
  Orders& orders = worker.session.orders;
  orders.step_limit = 0;
  orders.random_limit = 0;
  ++orders.stop;
  worker.session.link->OrdersChanged();
}

void Dispatcher::Offer(Worker& worker, const WeightsPtr& weights) {
  if (worker.session.orders.weights == weights) return;
  worker.session.orders.weights = weights;
  worker.session.link->OrdersChanged();
}

void Dispatcher::CountReceived(const Chunk& chunk) {
  if (random_frames_due_ <= 0) return;
  const auto& versions = chunk.policy_versions;
  random_frames_due_ -= std::count(versions.begin(), versions.end(), -1) * chunk.layout.envs;
}

// What dead and stalled workers were given goes back to the others.
int64_t Dispatcher::UnassignedRandomFrames() const {
  int64_t unassigned = random_frames_due_;
  for (const Worker& worker : roster_.workers()) {
    if (unassigned <= 0) break;
    if (!worker.live()) continue;
    const Session& session = worker.session;
    unassigned -= std::max<int64_t>(0, session.orders.random_limit - session.steps_received) *
                  session.layout.envs;
  }
  return unassigned;
}

}  // namespace forebay::server
