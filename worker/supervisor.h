#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "core/net/wait.h"
#include "core/util/random.h"
#include "core/util/subprocess.h"

namespace forebay {

// A worker process ends with this when a restart would not help: the daemon refused it or has gone.
inline constexpr int kExitWithoutRestart = 78;
// And with this when its work is done. Not 0, which a simulator that calls exit() would give too.
inline constexpr int kExitFinished = 79;
// And with this when it cannot rejoin through no fault of its own. That restart is not counted.
inline constexpr int kExitDisplaced = 80;
// The payload that marks such a status.
inline constexpr char kDisplaced[] = "forebay/displaced";

// For a worker process whose Worker::Run returned `status`.
int ExitCodeFor(const Status& status);
// Such a process's `on_stuck`.
[[noreturn]] void ExitWithoutEnv(const Status& status);

struct WorkerExit {
  std::string identity;
  // 0 if it was never started.
  pid_t pid = 0;
  std::string cause;
  bool will_restart = false;
  // It has used up its restarts, and gets another only if it worked well.
  bool will_restart_if_worked_well = false;
  // It finished or was told to leave.
  bool on_purpose = false;
  // It has printed why it ended.
  bool explained = false;
};

// What the daemon knows of a process that has ended: see v1::ReportWorkerExitResponse.
struct ExitAnswer {
  std::string failure;
  bool worked_well = false;
};

using ExitListener = std::function<ExitAnswer(const WorkerExit&)>;

// The pause before a restart, by how many unforgiven ones came before: 0, 3, 9, 27 and then 30
// seconds. The daemon keeps a worker's position for over a minute.
Duration RestartBackOff(int restarts);

struct SupervisorOptions {
  // The worker's command line. "--identity TEXT" is added, and "--will-restart" if it may be true.
  std::vector<std::string> command;
  int processes = 1;
  // For each process, in a row: one that worked well before it failed starts the count anew.
  int max_restarts = 3;
  // Called on one of the supervisor's threads.
  ExitListener on_exit;
  std::string name = UniqueToken();
  std::function<Duration(int restarts)> back_off = RestartBackOff;

  std::string IdentityOf(size_t process) const { return fmt::format("{}/{}", name, process); }
};

// Runs worker processes, and restarts those that fail. They end when this process does.
// Thread-safe.
class Supervisor {
 public:
  // Returns when each process has been started once.
  explicit Supervisor(SupervisorOptions options);
  ~Supervisor();

  // Of the processes running now.
  std::vector<pid_t> pids();

  // Blocks until every process has ended for good. Fails if one did so by failing.
  Status Wait(const forebay::Wait& wait = {});

  // Asks all to leave, waits once for up to `grace`, and kills the rest.
  void Close(Duration grace = std::chrono::seconds(3));

 private:
  void Supervise(size_t index);
  StatusOr<std::shared_ptr<Subprocess>> Launch(size_t index, const std::string& identity,
                                               bool first);
  // Ends early on Close.
  void Pause(Duration time);
  Status KeepRunning(size_t index);

  const SupervisorOptions options_;
  Mutex mutex_;
  std::vector<std::shared_ptr<Subprocess>> processes_ ABSL_GUARDED_BY(mutex_);
  int supervising_ ABSL_GUARDED_BY(mutex_);
  int first_launches_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  Status failure_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::thread> threads_;
};

}  // namespace forebay
