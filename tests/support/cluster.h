#pragma once

#include "client/client.h"
#include "client/local_daemon.h"
#include "tests/support/testing.h"

namespace forebay {

// Long enough for a loaded machine, so that only a hang meets it.
inline const Wait kPatient = {60};

struct Finished {
  ExitStatus exit;
  // Standard output and error together.
  std::string output;
};

Finished RunToEnd(const std::vector<std::string>& command);

// Flags for the scripted env: see scripted_env.cc.
std::vector<std::string> ScriptedEnv(const std::string& config, std::vector<std::string> more = {});

// Whether the process exists and is not a zombie.
bool IsRunning(int64_t pid);

// A real daemon, real worker processes and a client, on loopback. Nothing reconnects.
class Cluster {
 public:
  // FOREBAY_SIM_PROGRAM has two simulated GPUs.
  explicit Cluster(const char* program = FOREBAY_PROGRAM,
                   const std::string& config = "io_threads = 2");
  // Fails the test unless the daemon ends cleanly, by a SIGKILL that the test sent, or in
  // AwaitExit.
  ~Cluster();
  ExitStatus AwaitExit();

  const Client& client() const { return client_; }
  Client Connect(TransportChoice transport) const;
  LocalDaemon& daemon() { return *daemon_; }

  // Options are in protobuf's text format. The collector is named "train".
  Table AddTable(const std::string& options, const std::string& name = "replay") const;
  Collector AddCollector(const std::string& options) const;

  std::vector<std::string> WorkCommand(int processes, const std::vector<std::string>& flags) const;
  // Returns the supervisor.
  Subprocess& Work(int processes, const std::vector<std::string>& flags);

  // Blocks until the client hears a warning with the text, and returns it.
  std::string AwaitWarning(const std::string& text);

 private:
  struct Warnings {
    Mutex mutex;
    std::vector<std::string> heard ABSL_GUARDED_BY(mutex);
  };

  const std::string program_;
  const TempFolder folder_;
  const std::shared_ptr<Warnings> warnings_ = std::make_shared<Warnings>();
  const std::unique_ptr<LocalDaemon> daemon_;
  const Client client_;
  std::vector<std::unique_ptr<Subprocess>> supervisors_;
  bool exit_seen_ = false;
};

// A simulated daemon that starts with one more variable in its environment.
std::unique_ptr<Cluster> ClusterWith(const char* variable, const std::string& value);

// The daemon whose GPUs are of the kind that this program's are. FOREBAY_TEST_DAEMON replaces it.
const char* MatchingDaemon();

Batch NextBatch(const Collector& collector);
// How many frames a batch has from the worker.
int64_t FramesFrom(const Batch& batch, int worker);

}  // namespace forebay
