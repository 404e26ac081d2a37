#pragma once

#include <map>
#include <vector>

#include "server/collector/worker_registry.h"

namespace forebay::server {

// Runs a number of episodes on a collector's workers under one weight version. Each env's number
// is fixed in advance: taking the first episodes to finish would favour short ones. For the same
// reason, the share of a worker that dies or stalls is run again whole by the others. If some
// workers are only for evaluation, it leaves the rest alone. Not thread-safe.
class Evaluation {
 public:
  struct Request {
    // Tells the call that asked from others.
    const void* caller;
    int64_t episodes;
    bool explores;
  };

  // `last_id` numbers the orders, across evaluations.
  Evaluation(Request request, WeightsPtr weights, WorkerRegistry& registry, int64_t& last_id)
      : request_(request),
        unassigned_(request.episodes),
        weights_(std::move(weights)),
        registry_(registry),
        last_id_(last_id) {}
  // Calls off the workers that are still at it.
  ~Evaluation();
  Evaluation(const Evaluation&) = delete;
  Evaluation& operator=(const Evaluation&) = delete;

  const void* caller() const { return request_.caller; }
  void Advance();
  // Why it cannot go on, if its workers have failed.
  Status FatalError() const;
  bool done() const { return unassigned_ == 0 && shares_.empty(); }
  // Whether it has used the workers that collect.
  bool borrows() const { return !by_evaluators_ && !(shares_.empty() && episodes_.empty()); }
  // For a timeout's message.
  std::string WaitReason() const;
  // In worker order.
  std::vector<v1::Episode> Episodes() const;

 private:
  struct Share {
    int incarnation;
    int64_t episodes;
  };

  bool Usable(const Worker& worker) const;
  void Collect();
  void Assign();

  const Request request_;
  int64_t unassigned_;
  bool by_evaluators_ = false;
  const WeightsPtr weights_;
  WorkerRegistry& registry_;
  int64_t& last_id_;
  // Both by worker index.
  std::map<int, Share> shares_;
  std::multimap<int, v1::Episode> episodes_;
};

}  // namespace forebay::server
