#include "client/local_daemon.h"

#include <google/protobuf/text_format.h>

#include <cmath>
#include <csignal>

#include "core/net/pem.h"
#include "core/util/log.h"
#include "core/util/text.h"

namespace forebay {
namespace {

// OK for any other line.
Status FailureIn(const std::string& line) {
  int code = 0;
  int length = 0;
  if (std::sscanf(line.c_str(), "failed with %d: %n", &code, &length) != 1) return OkStatus();
  return {static_cast<StatusCode>(code), line.substr(length)};
}

}  // namespace

StatusOr<std::unique_ptr<LocalDaemon>> LocalDaemon::Start(const std::string& program,
                                                          const std::vector<std::string>& flags,
                                                          v1::ServerOptions options,
                                                          std::function<bool()> interrupted) {
  if (!options.has_listen()) options.set_listen("127.0.0.1:0");
  if (!options.has_metrics()) options.set_metrics("127.0.0.1:0");
  std::vector<std::string> command = {program, "serve", "--private", ""};
  static_cast<void>(google::protobuf::TextFormat::PrintToString(options, &command.back()));
  command.insert(command.end(), flags.begin(), flags.end());
  FOREBAY_ASSIGN(auto process, Subprocess::Start(std::move(command), Subprocess::Capture::kStdout));
  std::unique_ptr<LocalDaemon> daemon(new LocalDaemon(std::move(process)));
  Status ready = daemon->AwaitReady(std::move(interrupted));
  daemon->unreported_ = ready.ok();
  if (ready.ok()) return daemon;
  // It has served nobody, so it has nothing to save.
  daemon->process_->Signal(SIGKILL);
  return ready;
}

LocalDaemon::~LocalDaemon() {
  if (const Status closed = Close(); !closed.ok()) LogWarning(MessageOf(closed));
}

Status LocalDaemon::AwaitReady(std::function<bool()> interrupted) {
  constexpr std::string_view kOptions = "options ";
  constexpr std::string_view kReady = "listening on ";
  const Time give_up = Clock::now() + std::chrono::seconds(60);
  const auto deadline = [&] { return options_.has_state_dir() ? kNever : give_up; };
  const Wait wait = {.interrupted = std::move(interrupted)};
  while (Clock::now() < deadline()) {
    const Time check = wait.NextCheck(deadline());
    const std::optional<std::string> line = process_->ReadLine(check);
    if (!line) {
      // Before its time, that is the end of the output.
      if (Clock::now() < check) break;
      if (wait.interrupted && wait.interrupted()) return absl::CancelledError("interrupted");
      continue;
    }
    FOREBAY_TRY(FailureIn(*line));
    if (line->starts_with(kReady)) {
      address_ = line->substr(kReady.size());
      return OkStatus();
    }
    if (line->starts_with(kOptions) &&
        !google::protobuf::TextFormat::ParseFromString(line->substr(kOptions.size()), &options_)) {
      return Invalid("the daemon's options do not suit this version of the client");
    }
  }
  const std::optional<ExitStatus> exit = process_->Wait(deadline());
  return Error(StatusCode::kUnavailable,
               "the daemon did not start ({}); see its message on standard error",
               exit ? exit->Text() : "timed out");
}

StatusOr<ConnectionOptions> LocalDaemon::Connection() const {
  ConnectionOptions connection = {
      .reconnect_timeout = 0, .keepalive_timeout = HUGE_VAL, .insecure = options_.insecure()};
  if (options_.has_token_file()) connection.token_file = options_.token_file();
  if (options_.has_tls_cert()) {
    connection.tls_ca = options_.tls_cert();
    FOREBAY_ASSIGN(connection.tls_server_name, ReadCertifiedName(options_.tls_cert()));
  }
  return connection;
}

Status LocalDaemon::AwaitEnd(const Wait& wait) {
  if (!asked_.exchange(true) && !process_->Wait(Clock::now())) {
    process_->Signal(SIGTERM);
    // One that is frozen would be waited for in vain.
    process_->Signal(SIGCONT);
  }
  const Time kill_at = options_.has_state_dir() ? kNever : Clock::now() + std::chrono::seconds(10);
  return wait.Until("the daemon to end", [&](Time until) {
    if (process_->Wait(std::min(until, kill_at))) return true;
    if (Clock::now() < kill_at) return false;
    process_->Signal(SIGKILL);
    return process_->Wait().has_value();
  });
}

ExitStatus LocalDaemon::Stop() {
  // With no limit on the wait, it cannot fail.
  AwaitEnd({}).IgnoreError();
  return *process_->Wait();
}

Status LocalDaemon::Close(const Wait& wait) {
  FOREBAY_TRY(AwaitEnd(wait));
  const ExitStatus exit = *process_->Wait();
  if (!unreported_.exchange(false) || exit.ok() || !options_.has_state_dir()) return OkStatus();
  std::string cause = exit.Text();
  while (const std::optional<std::string> line = process_->ReadLine(Clock::now())) {
    if (const Status failure = FailureIn(*line); !failure.ok()) cause = MessageOf(failure);
  }
  return Error(StatusCode::kDataLoss, "the daemon did not save all that it had to {}: {}",
               Quote(options_.state_dir()), cause);
}

}  // namespace forebay
