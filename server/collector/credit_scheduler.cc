#include "server/collector/credit_scheduler.h"

#include <algorithm>

namespace forebay::server {
namespace {

// Returns how many steps it added.
int64_t RaiseCredit(Worker& worker, int64_t steps) {
  const int64_t added = steps - worker.queue.steps() - worker.credit();
  if (added <= 0) return 0;
  Session& session = worker.session;
  session.orders.step_limit = session.steps_received + worker.credit() + added;
  session.steps_allowed = std::max(session.steps_allowed, session.orders.step_limit);
  session.link->OrdersChanged();
  return added;
}

int64_t StepsEach(int64_t frames, int64_t workers, const Worker& worker) {
  return CeilDivide(frames, std::max<int64_t>(workers, 1) * worker.session.layout.envs);
}

}  // namespace

void CreditScheduler::GrantForRound(Worker& worker, int64_t steps, int64_t sharers) {
  const int64_t added = RaiseCredit(worker, steps);
  const int64_t unassigned = added > 0 ? UnassignedRandomFrames() : 0;
  if (unassigned <= 0) return;
  Orders& orders = worker.session.orders;
  orders.random_limit =
      orders.step_limit - added + std::min(added, StepsEach(unassigned, sharers, worker));
  worker.session.link->OrdersChanged();
}

void CreditScheduler::GrantFreely(Worker& worker, int64_t steps) {
  if (random_frames_due_ <= 0) {
    RaiseCredit(worker, steps);
    return;
  }
  const int64_t portion = StepsEach(random_frames_due_, registry_.CountLive(), worker);
  if (RaiseCredit(worker, std::min(steps, worker.queue.steps() + portion)) == 0) return;
  worker.session.orders.random_limit = worker.session.orders.step_limit;
  worker.session.link->OrdersChanged();
}

void CreditScheduler::Stop(Worker& worker) {
  Orders& orders = worker.session.orders;
  orders.step_limit = 0;
  orders.random_limit = 0;
  ++orders.stop;
  worker.session.link->OrdersChanged();
}

void CreditScheduler::Offer(Worker& worker, const WeightsPtr& weights) {
  // An evaluation keeps the version that it began with.
  if (worker.session.orders.weights == weights || worker.session.orders.evaluation_id != 0) return;
  worker.session.orders.weights = weights;
  worker.session.link->OrdersChanged();
}

void CreditScheduler::CountReceived(const Chunk& chunk) {
  if (random_frames_due_ <= 0) return;
  const auto& versions = chunk.policy_versions;
  random_frames_due_ -= std::count(versions.begin(), versions.end(), -1) * chunk.layout.envs;
  for (const int64_t row : chunk.resets) {
    if (versions[row / chunk.layout.envs] == -1) ++random_frames_due_;
  }
  if (random_frames_due_ > 0) return;
  for (Worker& worker : registry_.workers()) {
    if (std::exchange(worker.session.orders.random_limit, 0) > worker.session.steps_received) {
      worker.session.link->OrdersChanged();
    }
  }
}

// What dead and stalled workers were given goes back to the others.
int64_t CreditScheduler::UnassignedRandomFrames() const {
  int64_t unassigned = random_frames_due_;
  for (const Worker& worker : registry_.workers()) {
    if (unassigned <= 0) break;
    if (!worker.live()) continue;
    const Session& session = worker.session;
    unassigned -= std::max<int64_t>(0, session.orders.random_limit - session.steps_received) *
                  session.layout.envs;
  }
  return unassigned;
}

}  // namespace forebay::server
