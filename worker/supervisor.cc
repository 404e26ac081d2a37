#include "worker/supervisor.h"

#include <csignal>

#include "core/log.h"

namespace forebay {

int ExitCodeFor(const Status& status) {
  if (status.ok()) return kExitFinished;
  if (status.GetPayload(kDisplaced)) return kExitDisplaced;
  return status.code() == kWorkerError ? EXIT_FAILURE : kExitWithoutRestart;
}

void ExitWithoutEnv(const Status& status) {
  LogWarning("the env has not returned from a call; ending this worker without it");
  std::_Exit(ExitCodeFor(status));
}

Supervisor::Supervisor(SupervisorOptions options)
    : options_(std::move(options)),
      processes_(options_.processes),
      supervising_(options_.processes) {
  for (int i = 0; i < options_.processes; ++i)
    threads_.emplace_back(&Supervisor::Supervise, this, i);
  MutexLock lock(mutex_);
  while (first_launches_ < options_.processes) mutex_.Wait();
}

Supervisor::~Supervisor() {
  Close();
  for (std::thread& thread : threads_) thread.join();
}

std::vector<pid_t> Supervisor::pids() {
  MutexLock lock(mutex_);
  std::vector<pid_t> pids;
  for (const auto& process : processes_) {
    if (process != nullptr) pids.push_back(process->pid());
  }
  return pids;
}

Status Supervisor::Wait(const forebay::Wait& wait) {
  FOREBAY_TRY(wait.Until("the workers to end", [this](Time until) {
    MutexLock lock(mutex_);
    while (supervising_ > 0 && mutex_.Wait(until)) {
    }
    return supervising_ == 0;
  }));
  MutexLock lock(mutex_);
  return failure_;
}

void Supervisor::Close(Duration grace) {
  MutexLock lock(mutex_);
  closing_ = true;
  for (const auto& [signal, deadline] :
       {std::pair(SIGTERM, Clock::now() + grace), {SIGKILL, kNever}}) {
    for (const auto& process : processes_) {
      if (process != nullptr) process->Signal(signal);
    }
    while (supervising_ > 0 && mutex_.Wait(deadline)) {
    }
  }
}

void Supervisor::Supervise(size_t index) {
  const Status status = KeepRunning(index);
  MutexLock lock(mutex_);
  failure_.Update(status);
  --supervising_;
  mutex_.Notify();
}

// Null once closing. It starts under the lock, so that Close misses no process.
StatusOr<std::shared_ptr<Subprocess>> Supervisor::Launch(size_t index, const std::string& identity,
                                                         int restarts) {
  std::vector<std::string> command = options_.command;
  command.insert(command.end(), {"--identity", identity});
  if (restarts < options_.max_restarts || options_.replaced) command.emplace_back("--will-restart");
  MutexLock lock(mutex_);
  if (restarts == 0) ++first_launches_;
  mutex_.Notify();
  if (!closing_) {
    FOREBAY_ASSIGN(processes_[index], Subprocess::Start(std::move(command)));
  }
  return processes_[index];
}

Status Supervisor::KeepRunning(size_t index) {
  const std::string identity = options_.IdentityOf(index);
  for (int restarts = 0;; ++restarts) {
    WorkerExit exit = {identity};
    const StatusOr<std::shared_ptr<Subprocess>> launched = Launch(index, identity, restarts);
    if (!launched.ok()) {
      exit.cause = MessageOf(launched.status());
      if (options_.on_exit) options_.on_exit(exit);
      return launched.status();
    }
    ExitStatus status;
    if (Subprocess* const process = launched->get()) {
      exit.pid = process->pid();
      status = *process->Wait();
    }
    const bool displaced = status.code == kExitDisplaced;
    exit.cause = displaced ? "the daemon no longer has its weights or its position" : status.Text();
    bool closing = false;
    {
      MutexLock lock(mutex_);
      processes_[index] = nullptr;
      closing = closing_;
    }
    exit.on_purpose = closing || status.code == kExitFinished;
    exit.explained = status.code == kExitWithoutRestart;
    const bool restarts_here = restarts < options_.max_restarts || displaced;
    exit.will_restart = (restarts_here || options_.replaced) && !exit.on_purpose && !exit.explained;
    exit.left_to_scheduler = exit.will_restart && !restarts_here;
    const std::string why = options_.on_exit ? options_.on_exit(exit) : "";
    if (exit.on_purpose) return OkStatus();
    if (exit.explained) {
      return absl::FailedPreconditionError(
          why.empty() ? "a worker ended with the error above, which a restart would not mend"
                      : why);
    }
    if (!restarts_here) {
      const std::string& cause = why.empty() ? exit.cause : why;
      if (options_.replaced) return {kWorkerError, cause};
      return Error(kWorkerError, "a worker ended for good after {} restarts: {}", restarts, cause);
    }
    if (displaced) --restarts;
  }
}

}  // namespace forebay
