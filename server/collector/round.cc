#include "server/collector/round.h"

#include <algorithm>

namespace forebay::server {

Round::Round(const v1::CollectorOptions& options, bool elastic, int64_t envs, int64_t share,
             const WeightsPtr& newest_weights, WorkerRegistry& registry, CreditScheduler& credits)
    : elastic_(elastic),
      preemptive_(options.preemptive_threshold() < 1),
      grace_(FromSeconds(options.preemption_grace())),
      envs_(envs),
      most_steps_(elastic_ ? static_cast<int64_t>(options.max_share() * static_cast<double>(share))
                           : share),
      newest_weights_(newest_weights),
      registry_(registry),
      credits_(credits),
      counter_(preemptive_ ? options.frames_per_batch() : options.num_workers() * envs * share,
               options.preemptive_threshold()),
      steps_(options.num_workers()) {
  for (Worker& worker : registry_.workers()) {
    if (worker.ready()) CreditScheduler::Offer(worker, newest_weights_);
  }
  Count();
  carried_frames_ = counter_.frames();
}

bool Round::Advance(Time now) {
  Count();
  if (grace_end_) return now >= *grace_end_ || !AwaitsAnswer();
  const bool reached = counter_.missing() == 0;
  if (counter_.frames() > 0 && (LiveWorkersSpent() || (reached && !preemptive_))) {
    StopAll();
    return true;
  }
  if (!reached) {
    Grant();
    return false;
  }
  StopAll();
  grace_end_ = now + grace_;
  return grace_ == Duration::zero() || !AwaitsAnswer();
}

// Called after every arrival, so an elastic batch takes frames in the order they came.
void Round::Count() {
  for (const Worker& worker : registry_.workers()) {
    int64_t& counted = steps_[worker.index];
    int64_t added = std::min(worker.queue.steps(), most_steps_) - counted;
    if (elastic_) added = std::min(added, counter_.missing() / envs_);
    counted += added;
    counter_.Add(added * envs_);
  }
}

void Round::Grant() {
  int64_t sharers = registry_.CountLive();
  // An elastic portion shrinks as the batch fills, which keeps the surplus small. Two steps let
  // a worker take one while the other's credit is renewed.
  const int64_t missing_steps = counter_.missing() / envs_;
  const int64_t portion = std::max(std::min<int64_t>(2, missing_steps),
                                   CeilDivide(missing_steps, std::max<int64_t>(sharers, 1)));
  for (Worker& worker : registry_.workers()) {
    // A stalled worker gets credit too: sending frames is how it comes back to life.
    if (!worker.ready()) continue;
    // A newcomer gets the newest, since the round's own may be what killed its predecessor.
    if (worker.session.orders.weights == nullptr) CreditScheduler::Offer(worker, newest_weights_);
    const int64_t steps =
        elastic_ ? std::min(most_steps_, steps_[worker.index] + portion) : most_steps_;
    credits_.GrantForRound(worker, steps, sharers);
    if (worker.live()) --sharers;
  }
}

void Round::StopAll() {
  for (Worker& worker : registry_.workers()) {
    if (worker.credit() == 0) continue;
    const Session& session = worker.session;
    if (session.stop_answered == session.orders.stop) awaited_.push_back(&worker);
    CreditScheduler::Stop(worker);
  }
}

bool Round::LiveWorkersSpent() const {
  return std::all_of(registry_.workers().begin(), registry_.workers().end(),
                     [this](const Worker& worker) {
                       return !(worker.live() || worker.resuming()) || Spent(worker);
                     });
}

bool Round::AwaitsAnswer() const {
  return std::any_of(awaited_.begin(), awaited_.end(), [this](const Worker* worker) {
    return worker->live() && !Spent(*worker) &&
           worker->session.stop_answered < worker->session.orders.stop;
  });
}

}  // namespace forebay::server
