#include "worker/supervisor.h"

#include <array>
#include <csignal>

#include "core/util/log.h"

namespace forebay {

int ExitCodeFor(const Status& status) {
  if (status.ok()) return kExitFinished;
  if (status.GetPayload(kDisplaced)) return kExitDisplaced;
  return status.code() == kWorkerError ? EXIT_FAILURE : kExitWithoutRestart;
}

void ExitWithoutEnv(const Status& status) {
  LogWarning("the env has not returned from a call; ending this worker without it");
  FlushLog();
  std::_Exit(ExitCodeFor(status));
}

Duration RestartBackOff(int restarts) {
  constexpr std::array kSeconds = {0, 3, 9, 27, 30};
  return std::chrono::seconds(kSeconds[std::min<size_t>(restarts, kSeconds.size() - 1)]);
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
  mutex_.Notify();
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
                                                         bool first) {
  std::vector<std::string> command = options_.command;
  command.insert(command.end(), {"--identity", identity});
  if (options_.max_restarts > 0) command.emplace_back("--will-restart");
  MutexLock lock(mutex_);
  if (first) ++first_launches_;
  mutex_.Notify();
  if (!closing_) {
    FOREBAY_ASSIGN(processes_[index], Subprocess::Start(std::move(command)));
  }
  return processes_[index];
}

void Supervisor::Pause(Duration time) {
  const Time end = Clock::now() + time;
  MutexLock lock(mutex_);
  while (!closing_ && mutex_.Wait(end)) {
  }
}

Status Supervisor::KeepRunning(size_t index) {
  const std::string identity = options_.IdentityOf(index);
  int restarts = 0;
  for (bool first = true;; first = false) {
    WorkerExit exit = {identity};
    const StatusOr<std::shared_ptr<Subprocess>> launched = Launch(index, identity, first);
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
    if (!exit.on_purpose && !exit.explained) {
      exit.will_restart = restarts < options_.max_restarts || displaced;
      exit.will_restart_if_worked_well = !exit.will_restart && options_.max_restarts > 0;
    }
    const auto [why, worked_well] = options_.on_exit ? options_.on_exit(exit) : ExitAnswer();
    if (exit.on_purpose) return OkStatus();
    if (exit.explained) {
      return absl::FailedPreconditionError(
          why.empty() ? "a worker ended with the error above, which a restart would not mend"
                      : why);
    }
    if (worked_well) restarts = 0;
    if (displaced) continue;
    if (restarts >= options_.max_restarts) {
      return Error(kWorkerError, "a worker ended for good after {} restarts: {}", restarts,
                   why.empty() ? exit.cause : why);
    }
    // SIGKILL comes from outside, so there is no outage to wait out.
    if (status.signal != SIGKILL) Pause(options_.back_off(restarts));
    ++restarts;
  }
}

}  // namespace forebay
