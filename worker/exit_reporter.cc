#include "worker/exit_reporter.h"

#include "core/log.h"
#include "core/net/channel.h"
#include "core/text.h"
#include "forebay/v1/service.pb.h"

namespace forebay {

StatusOr<std::function<void(const WorkerExit&)>> ConnectExitReporter(const std::string& server,
                                                                     const std::string& collector,
                                                                     const Wait& wait) {
  FOREBAY_TRY(CheckName("collector", collector));
  FOREBAY_ASSIGN(const std::shared_ptr<Channel> channel, Channel::Connect(server, wait));
  v1::CollectorName name;
  name.set_collector(collector);
  v1::CollectorStatus found;
  FOREBAY_TRY(channel->Call("GetCollector", name, found, wait));

  return {[channel, collector](const WorkerExit& exit) {
    const bool failed =
        exit.status.code != kExitFinished && exit.status.code != kExitWithoutRestart;
    if (failed) {
      LogWarning(fmt::format("worker process {}: {}{}", exit.pid, exit.status.Text(),
                             exit.will_restart ? "; starting another" : ""));
    }
    v1::ReportWorkerExitRequest report;
    report.set_collector(collector);
    report.set_identity(exit.identity);
    report.set_pid(exit.pid);
    report.set_cause(exit.status.Text());
    report.set_will_restart(exit.will_restart);
    report.set_failed(failed);
    v1::Empty answer;
    // Without the report, the daemon still learns that the connection was lost.
    channel->Call("ReportWorkerExit", report, answer, {0}).IgnoreError();
  }};
}

}  // namespace forebay
