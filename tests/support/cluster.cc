#include "tests/support/cluster.h"

#include <csignal>
#include <fstream>

namespace forebay {

Finished RunToEnd(const std::vector<std::string>& command) {
  const auto process = Must(Subprocess::Start(command, Subprocess::Capture::kStdoutAndStderr));
  const Time deadline = Clock::now() + std::chrono::minutes(5);
  std::string output;
  while (const std::optional<std::string> line = process->ReadLine(deadline))
    output += *line + "\n";
  return {process->Wait(deadline).value(), output};
}

std::vector<std::string> ScriptedEnv(const std::string& config, std::vector<std::string> more) {
  more.insert(more.end(),
              {"--env", std::string("plugin:") + FOREBAY_SCRIPTED_ENV, "--env-config", config});
  return more;
}

bool IsRunning(int64_t pid) {
  std::string number, name, state;
  return std::ifstream(fmt::format("/proc/{}/stat", pid)) >> number >> name >> state &&
         state != "Z";
}

Cluster::Cluster(const char* program, const std::string& config)
    : program_(program),
      daemon_(
          Must(LocalDaemon::Start(program, {"--config", folder_.Write("forebay.toml", config)}))),
      client_(Must(Client::Connect(daemon_->address(),
                                   {.on_warning =
                                        [shared = warnings_](const v1::Warning& warning) {
                                          Warnings& warnings = *shared;
                                          MutexLock lock(warnings.mutex);
                                          warnings.heard.push_back(warning.message());
                                          warnings.mutex.Notify();
                                        },
                                    .connection = {.reconnect_timeout = 0}}))) {}

Cluster::~Cluster() {
  supervisors_.clear();
  const bool killed =
      daemon_->process().Wait(Clock::now()).value_or(ExitStatus()).signal == SIGKILL;
  const ExitStatus exit = daemon_->Stop();
  EXPECT_TRUE(exit.ok() || killed || exit_seen_) << exit.Text();
}

ExitStatus Cluster::AwaitExit() {
  exit_seen_ = true;
  return daemon_->process().Wait(DeadlineAfter(Clock::now(), kPatient.timeout)).value();
}

Client Cluster::Connect(TransportChoice transport) const {
  return Must(Client::Connect(daemon_->address(),
                              {.transport = transport, .connection = {.reconnect_timeout = 0}}));
}

Table Cluster::AddTable(const std::string& options, const std::string& name) const {
  return Must(client_.CreateTable(name, Proto<TableOptions>(options)));
}

Collector Cluster::AddCollector(const std::string& options) const {
  return Must(client_.CreateCollector("train", Proto<CollectorOptions>(options)));
}

std::vector<std::string> Cluster::WorkCommand(int processes,
                                              const std::vector<std::string>& flags) const {
  std::vector<std::string> command = {program_,
                                      "work",
                                      "--server",
                                      daemon_->address(),
                                      "--collector",
                                      "train",
                                      "--processes",
                                      std::to_string(processes),
                                      "--reconnect-timeout",
                                      "0"};
  command.insert(command.end(), flags.begin(), flags.end());
  return command;
}

Subprocess& Cluster::Work(int processes, const std::vector<std::string>& flags) {
  return *supervisors_.emplace_back(Must(Subprocess::Start(WorkCommand(processes, flags))));
}

std::string Cluster::AwaitWarning(const std::string& text) {
  const Time deadline = DeadlineAfter(Clock::now(), kPatient.timeout);
  Warnings& warnings = *warnings_;
  MutexLock lock(warnings.mutex);
  do {
    for (const std::string& warning : warnings.heard) {
      if (warning.find(text) != std::string::npos) return warning;
    }
  } while (warnings.mutex.Wait(deadline));
  throw std::runtime_error("no warning said: " + text);
}

std::unique_ptr<Cluster> ClusterWith(const char* variable, const std::string& value) {
  // This process's simulator reads its own at the first call.
  Gpus().IgnoreError();
  setenv(variable, value.c_str(), 1);
  auto cluster = std::make_unique<Cluster>(FOREBAY_SIM_PROGRAM);
  unsetenv(variable);
  return cluster;
}

const char* MatchingDaemon() {
  if (const char* const given = std::getenv("FOREBAY_TEST_DAEMON")) return given;
  return Gpus().ok() && Gpus()->front().name.starts_with("Simulated") ? FOREBAY_SIM_PROGRAM
                                                                      : FOREBAY_PROGRAM;
}

Batch NextBatch(const Collector& collector) {
  return Must(collector.Next({.wait = kPatient})).value();
}

int64_t FramesFrom(const Batch& batch, int worker) {
  const Ints mask = Integers(batch, column::kMask);
  const Ints workers = Integers(batch, column::kWorker);
  int64_t frames = 0;
  for (size_t row = 0; row < mask.size(); ++row) frames += workers[row] == worker ? mask[row] : 0;
  return frames;
}

}  // namespace forebay
