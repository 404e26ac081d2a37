#include "server/collector/evaluation.h"

#include <algorithm>

#include "server/collector/credit_scheduler.h"

namespace forebay::server {
namespace {

void Order(Worker& worker, int64_t id, int64_t episodes) {
  if (!worker.ready()) return;
  worker.session.orders.evaluation_id = id;
  worker.session.orders.evaluation_episodes = episodes;
  worker.session.evaluated.clear();
  worker.session.link->OrdersChanged();
}

}  // namespace

Evaluation::~Evaluation() {
  for (const auto& [index, share] : shares_) Order(registry_.workers()[index], 0, 0);
}

void Evaluation::Advance() {
  Collect();
  // Also if they have failed, since the others' envs may be of another kind.
  if (shares_.empty() && episodes_.empty())
    by_evaluators_ |= registry_.HasEvaluators() || !registry_.evaluator_failure().ok();
  Assign();
}

// With nobody else to turn to, a stalled worker may yet finish.
bool Evaluation::Usable(const Worker& worker) const {
  const auto takes_part = [this](const Worker& w) {
    return w.ready() && w.evaluates() == by_evaluators_;
  };
  const auto is_well = [&](const Worker& w) { return takes_part(w) && !w.session.stalled; };
  return is_well(worker) ||
         (takes_part(worker) && std::ranges::none_of(registry_.workers(), is_well));
}

Status Evaluation::FatalError() const {
  if (!by_evaluators_) return registry_.FatalError();
  if (registry_.HasEvaluators()) return OkStatus();
  if (const Status& failure = registry_.evaluator_failure(); !failure.ok())
    return Within("no worker is left for evaluation", failure);
  return Error(kWorkerError, "the workers for evaluation have left");
}

std::string Evaluation::WaitReason() const {
  if (shares_.empty()) return "an evaluation waits for a worker";
  return fmt::format("an evaluation waits for the episodes of {} workers to end", shares_.size());
}

void Evaluation::Collect() {
  for (auto entry = shares_.begin(); entry != shares_.end();) {
    Worker& worker = registry_.workers()[entry->first];
    const Share share = entry->second;
    if (!worker.session.evaluated.empty()) {
      for (v1::Episode& episode : worker.session.evaluated) {
        episode.set_traj_id(-1);
        episode.set_worker(worker.index);
        episodes_.emplace(worker.index, std::move(episode));
      }
    } else if (worker.incarnation != share.incarnation || !Usable(worker)) {
      unassigned_ += share.episodes;
    } else {
      ++entry;
      continue;
    }
    Order(worker, 0, 0);
    entry = shares_.erase(entry);
  }
}

void Evaluation::Assign() {
  if (unassigned_ == 0) return;
  std::vector<Worker*> idle;
  for (Worker& worker : registry_.workers()) {
    if (Usable(worker) && !shares_.contains(worker.index)) idle.push_back(&worker);
  }
  for (size_t i = 0; i < idle.size() && unassigned_ > 0; ++i) {
    const int64_t episodes = CeilDivide(unassigned_, static_cast<int64_t>(idle.size() - i));
    unassigned_ -= episodes;
    shares_[idle[i]->index] = {idle[i]->incarnation, episodes};
    CreditScheduler::Offer(*idle[i], weights_);
    idle[i]->session.orders.evaluation_explores = request_.explores;
    Order(*idle[i], ++last_id_, episodes);
  }
}

std::vector<v1::Episode> Evaluation::Episodes() const {
  std::vector<v1::Episode> episodes;
  episodes.reserve(episodes_.size());
  for (const auto& [index, episode] : episodes_) episodes.push_back(episode);
  return episodes;
}

}  // namespace forebay::server
