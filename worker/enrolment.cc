#include "worker/enrolment.h"

#include "core/net/channel.h"
#include "core/net/outage.h"
#include "core/util/log.h"
#include "core/util/text.h"
#include "forebay/v1/service.pb.h"

namespace forebay {

StatusOr<ExitListener> Enrol(const std::string& server, const std::string& collector,
                             const Wait& wait, const std::vector<std::string>& identities,
                             const ConnectionOptions& connection, bool for_evaluation) {
  FOREBAY_TRY(CheckName("collector", collector));
  FOREBAY_ASSIGN(const std::shared_ptr<Channel> channel,
                 Channel::Connect(server, wait, connection));
  v1::ExpectWorkersRequest expected;
  expected.set_collector(collector);
  expected.set_for_evaluation(for_evaluation);
  expected.mutable_identities()->Add(identities.begin(), identities.end());
  const auto announce = [&](const Wait& left) -> StatusOr<v1::Empty> {
    v1::Empty kept;
    FOREBAY_TRY(channel->Call("ExpectWorkers", expected, kept, left));
    return kept;
  };
  FOREBAY_TRY(Persist(*channel, wait, announce).status());

  return [channel, collector](const WorkerExit& exit) {
    v1::ReportWorkerExitRequest report;
    report.set_collector(collector);
    report.set_identity(exit.identity);
    report.set_pid(exit.pid);
    report.set_cause(exit.cause);
    report.set_will_restart(exit.will_restart);
    report.set_will_restart_if_worked_well(exit.will_restart_if_worked_well);
    report.set_on_purpose(exit.on_purpose);
    v1::ReportWorkerExitResponse answer;
    // Without the report, the daemon still learns that the connection was lost.
    channel->Call("ReportWorkerExit", report, answer, {0}).IgnoreError();
    if (exit.pid != 0 && !exit.on_purpose && !exit.explained) {
      const bool restarts =
          exit.will_restart || (exit.will_restart_if_worked_well && answer.worked_well());
      LogWarning(fmt::format("worker process {}: {}{}", exit.pid, exit.cause,
                             restarts ? "; starting another" : ""));
    }
    return ExitAnswer{std::string(answer.failure()), answer.worked_well()};
  };
}

Status Enrol(const std::string& server, const std::string& collector, const Wait& wait,
             SupervisorOptions& options, const ConnectionOptions& connection, bool for_evaluation) {
  std::vector<std::string> identities(options.processes);
  for (size_t i = 0; i < identities.size(); ++i) identities[i] = options.IdentityOf(i);
  FOREBAY_ASSIGN(options.on_exit,
                 Enrol(server, collector, wait, identities, connection, for_evaluation));
  return OkStatus();
}

}  // namespace forebay
