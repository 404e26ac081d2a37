#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "core/util/mutex.h"
#include "core/util/status.h"

namespace forebay {

struct ExitStatus {
  int code = 0;
  int signal = 0;

  bool ok() const { return code == 0 && signal == 0; }
  // Such as "killed by signal 9 (SIGKILL)".
  std::string Text() const;
};

// A child that never outlives this object or this process. No shell reads its arguments.
// It leads a process group of its own, which ends with it, so that a Ctrl-C reaches only the
// parent. Thread-safe, except that only one thread may read the output.
class Subprocess {
 public:
  enum class Capture { kNothing, kStdout, kStdoutAndStderr };

  // A program without a slash is looked for on PATH.
  static StatusOr<std::unique_ptr<Subprocess>> Start(std::vector<std::string> command,
                                                     Capture capture = Capture::kNothing);
  // Kills the child if it still runs, and reaps it.
  ~Subprocess();

  pid_t pid() const { return pid_; }
  // Does nothing once the child has ended, so a reused pid is never hit.
  void Signal(int signal);
  // Empty if the child still runs at the deadline.
  std::optional<ExitStatus> Wait(Time deadline = kNever);
  // Empty at the end of the output or at the deadline.
  std::optional<std::string> ReadLine(Time deadline = kNever);

 private:
  Subprocess() = default;
  void SpawnAndReap(const std::vector<std::string>& command, int output, Capture capture);

  // Linux kills a child when the thread that started it ends, so each child has a thread.
  std::thread parent_thread_;
  pid_t pid_ = 0;
  int output_ = -1;
  std::string unread_;
  Mutex mutex_;
  std::optional<Status> started_ ABSL_GUARDED_BY(mutex_);
  std::optional<ExitStatus> exit_ ABSL_GUARDED_BY(mutex_);
};

// The path of the running program.
std::string OwnExecutable();

}  // namespace forebay
