#pragma once

#include <deque>
#include <string>

#include "forebay/v1/service.pb.h"
#include "server/collector/recent_log.h"
#include "server/collector/worker.h"
#include "server/config/kinds.h"
#include "server/id_allocator.h"
#include "server/replay/collector_ids.h"
#include "server/runtime/scheduler.h"

namespace forebay::server {

// Who holds each of a collector's positions, and in what health. Not thread-safe.
class WorkerRegistry {
 public:
  // `label` begins every message, such as `collector "train"`.
  WorkerRegistry(std::string label, const v1::CollectorOptions& options,
                 const CollectorKinds& kinds, const Scheduler& clock, IdAllocator& id_allocator,
                 int incarnation_floor);

  // Its workers get no seeds that another collector's have had in that table, which outlives it.
  void ShareSeedsWith(CollectorIds& table) { tables_.push_back(&table); }
  void SetStallTimeout(Duration timeout);

  // By index. References stay valid.
  std::deque<Worker>& workers() { return workers_; }
  const std::deque<Worker>& workers() const { return workers_; }
  int64_t CountLive() const;
  // Whether a worker that only evaluates is there, or on its way.
  bool HasEvaluators() const;
  // Why one of those last failed, unless one has become ready since.
  const Status& evaluator_failure() const { return evaluator_failure_; }

  // Gives the worker its predecessor's position, or else the lowest that nobody will come back to.
  // One that rejoins gets its own, and its session too if that can go on.
  StatusOr<Worker*> Join(const v1::Hello& hello, WorkerLink& link);
  // Keeps a position for each, or for none if there are too few.
  Status Expect(const std::vector<std::string>& identities, bool for_evaluation);
  void MarkReady(Worker& worker, EnvLayout layout);
  // It sent frames, or advanced an evaluation.
  void MarkActive(Worker& worker);

  // The ways a session ends. Each dismisses its link.
  void Leave(Worker& worker);
  void Fail(Worker& worker, std::string_view cause);
  void LoseConnection(Worker& worker);
  void Refuse(Worker& worker, const Status& reason);
  v1::ReportWorkerExitResponse ReportExit(const v1::ReportWorkerExitRequest& report);

  // Tells, once for each, of workers that left on purpose while others go on.
  void WarnOfAbsences();

  // Acts on the deadlines that have passed. If the daemon itself was held up past one, as by
  // SIGSTOP, it first leaves a moment for reading what workers have sent meanwhile.
  void ExpireDeadlines();
  // Starts and stops the stall clocks after a change of orders. Returns the next deadline.
  Time UpdateDeadlines();

  // Whether all num_workers have come: each is ready, or has been given up on.
  bool Complete() const;
  // Whether no worker is ready, and none has ever sent a frame.
  bool Unused() const;
  // The last failure, if no worker that collects is connected or coming back.
  Status FatalError() const;
  // Under on_worker_failure "raise", the first failure since the trainer last asked.
  Status TakeRaised() { return std::exchange(raised_, OkStatus()); }

  const RecentLog<v1::Warning>& warnings() const { return warnings_; }
  // Notified of every failure and departure.
  Signal& changed() { return changed_; }
  void Describe(v1::CollectorStatus& status) const;

 private:
  friend class WorkersCodec;

  Worker* Find(const std::function<bool(const Worker&)>& matches);
  Worker* FindByIdentity(const std::string& identity);
  Worker* FindPosition(const std::string& identity, bool for_evaluation);
  StatusOr<Worker*> TakePosition(const std::string& identity, bool for_evaluation);
  Worker& AddPosition();
  // Readies a position for a new session.
  Status Vacate(Worker& worker, const std::string& identity);
  StatusOr<Worker*> Rejoin(const v1::Hello& hello, WorkerLink& link);
  void End(Worker& worker, Session::Phase phase, const Status& reason);
  // Returns the whole message.
  std::string Warn(const Worker& worker, std::string_view what);
  void WarnOfFailure(Worker& worker, StatusCode code, std::string_view what);
  void WarnOfDeath(Worker& worker, std::string_view cause);

  const std::string label_;
  const size_t positions_;
  Duration stall_timeout_;
  // For a process, the first or a replacement, to connect.
  Duration start_timeout_;
  const bool raises_;
  const Scheduler& clock_;
  IdAllocator& id_allocator_;
  int incarnation_floor_;
  std::vector<CollectorIds*> tables_;
  std::deque<Worker> workers_;
  RecentLog<v1::Warning> warnings_{256};
  // What UpdateDeadlines last returned, and the end of the moment after a hold-up.
  Time next_deadline_ = kNever;
  Time caught_up_at_;
  int64_t failures_ = 0;
  Status last_failure_;
  Status evaluator_failure_;
  Status raised_;
  Signal changed_;
};

}  // namespace forebay::server
