#include "client/local_daemon.h"

#include <google/protobuf/text_format.h>

#include <csignal>

namespace forebay {

StatusOr<std::unique_ptr<LocalDaemon>> LocalDaemon::Start(const std::string& program,
                                                          const std::vector<std::string>& flags,
                                                          v1::ServerOptions options) {
  if (!options.has_listen()) options.set_listen("127.0.0.1:0");
  if (!options.has_metrics()) options.set_metrics("127.0.0.1:0");
  std::vector<std::string> command = {program, "serve", "--private", ""};
  google::protobuf::TextFormat::PrintToString(options, &command.back());
  command.insert(command.end(), flags.begin(), flags.end());
  FOREBAY_ASSIGN(auto process, Subprocess::Start(std::move(command), Subprocess::Capture::kStdout));
  std::unique_ptr<LocalDaemon> daemon(new LocalDaemon(std::move(process)));

  constexpr std::string_view kReady = "listening on ";
  const Time deadline = Clock::now() + std::chrono::seconds(60);
  while (const std::optional<std::string> line = daemon->process_->ReadLine(deadline)) {
    int code = 0;
    int length = 0;
    if (std::sscanf(line->c_str(), "failed with %d: %n", &code, &length) == 1) {
      return Status(static_cast<StatusCode>(code), line->substr(length));
    }
    if (!line->starts_with(kReady)) continue;
    daemon->address_ = line->substr(kReady.size());
    return daemon;
  }
  const std::optional<ExitStatus> exit = daemon->process_->Wait(deadline);
  return Error(StatusCode::kUnavailable,
               "the daemon did not start ({}); see its message on standard error",
               exit ? exit->Text() : "timed out");
}

ExitStatus LocalDaemon::Stop() {
  process_->Signal(SIGTERM);
  if (!process_->Wait(Clock::now() + std::chrono::seconds(10))) process_->Signal(SIGKILL);
  return *process_->Wait();
}

}  // namespace forebay
