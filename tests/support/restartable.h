#pragma once

#include <csignal>

#include "tests/support/cluster.h"
#include "tests/support/proxy.h"

namespace forebay {

// One daemon after another on the same state directory, all behind one proxy's address.
class Restartable {
 public:
  // `options` are ServerOptions in protobuf's text format.
  explicit Restartable(const std::string& options = "", const char* program = FOREBAY_PROGRAM) {
    Must(Start(options, program));
  }

  Status Start(const std::string& options = "", const char* program = FOREBAY_PROGRAM) {
    auto parsed = Proto<v1::ServerOptions>(options);
    parsed.set_state_dir(state_dir());
    FOREBAY_ASSIGN(daemon_, LocalDaemon::Start(program, {}, parsed));
    proxy_.PointAt(daemon_->address());
    return OkStatus();
  }

  ExitStatus End(int signal) {
    proxy_.PointAt("");
    process().Signal(signal);
    process().Signal(SIGCONT);
    return process().Wait(DeadlineAfter(Clock::now(), kPatient.timeout)).value();
  }

  void Restart(int signal) {
    const ExitStatus exit = End(signal);
    EXPECT_TRUE(signal == SIGKILL || exit.ok()) << exit.Text();
    Must(Start());
  }

  std::string state_dir() const { return folder_.Path("state"); }
  Subprocess& process() { return daemon_->process(); }
  Proxy& proxy() { return proxy_; }
  Client Connect(ClientOptions options = {}) {
    return Must(Client::Connect(proxy_.address(), std::move(options)));
  }
  // Past the proxy, and to this daemon only.
  Client Direct() {
    return Must(Client::Connect(daemon_->address(), {.connection = {.reconnect_timeout = 0}}));
  }

  std::unique_ptr<Subprocess> Work(const std::string& collector, int processes,
                                   const std::vector<std::string>& flags) {
    std::vector<std::string> command = {
        FOREBAY_PROGRAM, "work",    "--server",    proxy_.address(),
        "--collector",   collector, "--processes", std::to_string(processes)};
    command.insert(command.end(), flags.begin(), flags.end());
    return Must(Subprocess::Start(command));
  }

 private:
  const TempFolder folder_;
  Proxy proxy_;
  std::unique_ptr<LocalDaemon> daemon_;
};

// All of a table's frames, and perhaps some twice. Its sampler is "without_replacement".
inline Batch AllFramesOf(const Table& table, const std::string& draw = "") {
  return Must(table.Sample(2 * Must(table.Size(kPatient)),
                           {Proto<DrawOptions>(draw), std::nullopt, kPatient}));
}

}  // namespace forebay
