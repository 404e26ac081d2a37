#include "server/collector/worker_registry.h"

#include <algorithm>

#include "core/util/log.h"
#include "core/util/text.h"

namespace forebay::server {
namespace {

using Phase = Session::Phase;

constexpr size_t kMaxPositions = 65536;
// A supervisor knows the signal a moment after the connection breaks.
constexpr Duration kReportWait = std::chrono::seconds(1);
// For a new process's imports, on top of the stall timeout.
constexpr Duration kStartWait = std::chrono::seconds(60);
// How much longer the position of a worker that reconnects by itself is kept.
constexpr Duration kRejoinWait = std::chrono::seconds(10);
// A worker that works for this long is forgiven its earlier crashes.
constexpr Duration kGoodWork = std::chrono::seconds(10);
// A deadline that is noticed this late shows that the daemon was held up.
constexpr Duration kHeldUp = std::chrono::milliseconds(500);
constexpr Duration kCatchUpWait = std::chrono::seconds(2);
constexpr size_t kMaxCauseBytes = 4000;

bool Owes(const Worker& worker) {
  const Session& session = worker.session;
  if (!worker.ready()) return session.phase == Phase::kStarting;
  return worker.credit() > 0 || session.orders.evaluation_id != 0 || session.step_in_progress ||
         session.stop_answered < session.orders.stop;
}

// Making envs, and hanging before the end, are no work. Waiting for the trainer counts.
bool WorkedWell(const Session& session, Time now) {
  const bool has_worked = session.steps_received > 0 || session.has_evaluated;
  if (!session.ready_since || !has_worked) return false;
  const Duration silent = session.owed_before + (now - session.owing_since.value_or(now));
  return now - *session.ready_since - silent >= kGoodWork;
}

const char* StateOf(const Worker& worker) {
  if (worker.session.phase == Phase::kAway) return "starting";
  if (worker.session.phase == Phase::kExpected) return worker.awaited() ? "starting" : "left";
  if (worker.session.phase == Phase::kLeft) return "left";
  if (!worker.connected()) return "dead";
  if (worker.session.stalled) return "stalled";
  if (!worker.ready()) return "starting";
  return Owes(worker) ? "running" : "idle";
}

}  // namespace

WorkerRegistry::WorkerRegistry(std::string label, const v1::CollectorOptions& options,
                               const CollectorKinds& kinds, const Scheduler& clock,
                               IdAllocator& id_allocator, int incarnation_floor)
    : label_(std::move(label)),
      positions_(options.has_num_workers() ? options.num_workers() : kMaxPositions),
      stall_timeout_(FromSeconds(options.stall_timeout())),
      start_timeout_(stall_timeout_ + kStartWait),
      raises_(kinds.raises_on_worker_failure),
      clock_(clock),
      id_allocator_(id_allocator),
      incarnation_floor_(incarnation_floor) {}

void WorkerRegistry::SetStallTimeout(Duration timeout) {
  stall_timeout_ = timeout;
  start_timeout_ = timeout + kStartWait;
}

int64_t WorkerRegistry::CountLive() const {
  return std::count_if(workers_.begin(), workers_.end(), std::mem_fn(&Worker::live));
}

bool WorkerRegistry::HasEvaluators() const {
  return std::ranges::any_of(workers_, [](const Worker& worker) {
    return worker.evaluates() && (worker.connected() || worker.awaited());
  });
}

void WorkerRegistry::MarkReady(Worker& worker, EnvLayout layout) {
  worker.session.phase = Phase::kReady;
  worker.session.layout = layout;
  if (!worker.session.ready_since) worker.session.ready_since = clock_.now();
  (worker.evaluates() ? evaluator_failure_ : last_failure_) = OkStatus();
  MarkActive(worker);
}

void WorkerRegistry::MarkActive(Worker& worker) {
  Session& session = worker.session;
  if (session.stalled) LogInfo(fmt::format("{}: worker {} is going again", label_, worker.index));
  session.stalled = false;
  session.owed_before = {};
  session.owing_since.reset();
}

void WorkerRegistry::End(Worker& worker, Phase phase, const Status& reason) {
  Session& session = worker.session;
  session.worked_well = WorkedWell(session, clock_.now());
  session.phase = phase;
  session.name.clear();
  session.orders = {};
  session.owing_since.reset();
  if (phase == Phase::kDead && session.hello.will_restart()) {
    session.return_deadline = clock_.now() + start_timeout_;
  }
  std::exchange(session.link, nullptr)->Dismiss(reason);
  changed_.Notify();
}

void WorkerRegistry::Leave(Worker& worker) { End(worker, Phase::kLeft, OkStatus()); }

void WorkerRegistry::Fail(Worker& worker, std::string_view cause) {
  End(worker, Phase::kDead, OkStatus());
  WarnOfDeath(worker, cause);
}

void WorkerRegistry::LoseConnection(Worker& worker) {
  const bool reconnects = worker.session.hello.attempt() != 0;
  if (!worker.session.hello.supervised() && !reconnects)
    return Fail(worker, "its connection was lost");
  const std::string name = worker.session.name;
  End(worker, Phase::kDead, OkStatus());
  if (reconnects) worker.session.name = name;
  worker.session.report_deadline = clock_.now() + kReportWait;
}

void WorkerRegistry::Refuse(Worker& worker, const Status& reason) {
  End(worker, Phase::kRefused, Within(label_, reason));
  WarnOfFailure(worker, reason.code(), "was refused: " + MessageOf(reason));
}

v1::ReportWorkerExitResponse WorkerRegistry::ReportExit(const v1::ReportWorkerExitRequest& report) {
  Worker* worker = FindByIdentity(report.identity());
  if (worker == nullptr) return {};
  Session& session = worker->session;
  // With another pid it died before it could say hello, and nothing else tells of it.
  const bool said_hello = report.pid() != 0 && session.hello.pid() == report.pid();
  if (said_hello && worker->connected()) LoseConnection(*worker);
  if (worker->connected()) return {};
  session.name.clear();
  if (session.phase == Phase::kAway) {
    session.phase = report.on_purpose() ? Phase::kLeft : Phase::kDead;
    if (!report.on_purpose()) WarnOfDeath(*worker, report.cause());
  } else if (session.report_deadline) {
    WarnOfDeath(*worker, report.cause());
  } else if (!said_hello && !report.on_purpose()) {
    // With no pid, the report may be of a replacement that was never started.
    const bool was_on_its_way = report.pid() != 0 || session.phase == Phase::kExpected;
    session.phase = Phase::kDead;
    session.hello.set_pid(report.pid());
    WarnOfDeath(*worker, report.cause() + (was_on_its_way ? ", before it had connected" : ""));
  }
  v1::ReportWorkerExitResponse answer;
  answer.set_failure(session.failure);
  answer.set_worked_well(said_hello && session.worked_well);
  if (!report.will_restart() && !(report.will_restart_if_worked_well() && answer.worked_well())) {
    session.return_deadline.reset();
  } else if (session.phase == Phase::kDead) {
    // Its supervisor may back off before each of several attempts.
    session.return_deadline = clock_.now() + start_timeout_;
  }
  changed_.Notify();
  return answer;
}

void WorkerRegistry::WarnOfDeath(Worker& worker, std::string_view cause) {
  worker.session.report_deadline.reset();
  WarnOfFailure(worker, kWorkerError,
                "died: " + Printable(Abridge(cause, kMaxCauseBytes), kIndentedLine));
}

std::string WorkerRegistry::Warn(const Worker& worker, std::string_view what) {
  const v1::Hello& hello = worker.session.hello;
  const std::string host = hello.host().empty() ? "" : " on " + Quote(hello.host());
  const std::string process = hello.pid() == 0 ? "" : fmt::format(" (pid {}{})", hello.pid(), host);
  std::string message = fmt::format("{}: worker {}{} {}", label_, worker.index, process, what);
  LogWarning(message);
  v1::Warning warning;
  warning.set_number(warnings_.end());
  warning.set_worker(worker.index);
  warning.set_message(message);
  warnings_.Add(std::move(warning));
  changed_.Notify();
  return message;
}

void WorkerRegistry::WarnOfFailure(Worker& worker, StatusCode code, std::string_view what) {
  const std::string message = Warn(worker, what);
  ++failures_;
  // A stalled worker is still here, and may recover.
  if (!worker.connected()) {
    worker.session.failure = message;
    (worker.evaluates() ? evaluator_failure_ : last_failure_) = Status(code, message);
  }
  if (raises_) raised_.Update(Status(kWorkerError, message));
}

void WorkerRegistry::WarnOfAbsences() {
  if (CountLive() == 0) return;
  for (Worker& worker : workers_) {
    if (worker.session.phase == Phase::kLeft &&
        !std::exchange(worker.session.absence_noted, true)) {
      Warn(worker, "has left; rounds go on without it until another takes its place");
    }
  }
}

void WorkerRegistry::ExpireDeadlines() {
  const Time now = clock_.now();
  // Only once for each deadline, so that a daemon that is always late still acts.
  if (next_deadline_ < now - kHeldUp && next_deadline_ > caught_up_at_) {
    caught_up_at_ = now + kCatchUpWait;
  }
  if (now < caught_up_at_) return;
  for (Worker& worker : workers_) {
    Session& session = worker.session;
    if (session.report_deadline.value_or(kNever) <= now) {
      WarnOfDeath(worker, "its connection was lost");
      // Its supervisor has gone with it, or is cut off too.
      if (!session.hello.replaced_if_lost()) session.return_deadline.reset();
      if (!session.name.empty() && !session.return_deadline) {
        session.return_deadline = now + kRejoinWait;
      }
    }
    if (session.return_deadline.value_or(kNever) <= now) {
      session.return_deadline.reset();
      if (session.phase == Phase::kExpected || session.phase == Phase::kAway) {
        session.phase = Phase::kDead;
        WarnOfFailure(worker, kWorkerError,
                      fmt::format("has not connected within {} s", ToSeconds(start_timeout_)));
      }
      changed_.Notify();
    }
    if (session.owing_since && !session.stalled &&
        session.owed_before + (now - *session.owing_since) >= stall_timeout_) {
      session.stalled = true;
      WarnOfFailure(worker, kWorkerError,
                    fmt::format("is stalled: it has sent no frame for {} s (stall_timeout)",
                                ToSeconds(stall_timeout_)));
    }
  }
}

Time WorkerRegistry::UpdateDeadlines() {
  const Time now = clock_.now();
  Time next = kNever;
  for (Worker& worker : workers_) {
    Session& session = worker.session;
    if (Owes(worker) && !session.stalled) {
      if (!session.owing_since) session.owing_since = now;
      next = std::min(next, *session.owing_since + stall_timeout_ - session.owed_before);
    } else if (session.owing_since && !session.stalled) {
      session.owed_before += now - *std::exchange(session.owing_since, std::nullopt);
    }
    next = std::min(
        {next, session.report_deadline.value_or(kNever), session.return_deadline.value_or(kNever)});
  }
  next_deadline_ = std::max(next, caught_up_at_);
  return next_deadline_;
}

bool WorkerRegistry::Complete() const {
  const auto has_come = [](const Worker& worker) {
    const Session& session = worker.session;
    if (worker.connected()) return worker.ready() || session.stalled;
    if (session.phase == Phase::kLeft) return session.absence_noted;
    return (session.phase == Phase::kDead || session.phase == Phase::kRefused) && !worker.awaited();
  };
  return workers_.size() == positions_ && std::all_of(workers_.begin(), workers_.end(), has_come);
}

bool WorkerRegistry::Unused() const {
  return std::all_of(workers_.begin(), workers_.end(), [](const Worker& worker) {
    return !worker.collects() && worker.frames_received == 0 && worker.queue.empty();
  });
}

Status WorkerRegistry::FatalError() const {
  const auto remains = [](const Worker& worker) {
    return !worker.evaluates() && (worker.connected() || worker.awaited());
  };
  if (last_failure_.ok() || std::any_of(workers_.begin(), workers_.end(), remains)) {
    return OkStatus();
  }
  return Within("no worker is left", last_failure_);
}

void WorkerRegistry::Describe(v1::CollectorStatus& status) const {
  status.set_worker_failures(failures_);
  status.set_next_warning(warnings_.end());
  for (const Worker& worker : workers_) {
    v1::WorkerStatus& described = *status.add_workers();
    described.set_index(worker.index);
    described.set_state(StateOf(worker));
    described.set_frames(worker.frames_received);
    described.set_bytes(worker.bytes_received);
    described.set_restarts(worker.restarts);
    described.set_incarnation(worker.incarnation);
    described.set_host(worker.session.hello.host());
    described.set_pid(worker.session.hello.pid());
    described.set_identity(worker.session.hello.identity());
    described.set_policy_lag_sum(worker.lag.sum);
    described.set_policy_frames(worker.lag.frames);
    described.set_for_evaluation(worker.evaluates());
  }
}

}  // namespace forebay::server
