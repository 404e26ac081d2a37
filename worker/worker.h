#pragma once

#include <optional>
#include <string>

#include "core/net/connection.h"
#include "worker/step_outbox.h"
#include "worker/stepper.h"

namespace forebay {

struct WorkerOptions {
  std::string server = "127.0.0.1:7410";
  std::string collector;
  EnvFactory env;
  // Null for random actions.
  PolicyFactory policy;
  // Unset: one env and batches with no env axis, unless the env is a vector env.
  std::optional<int> num_envs;
  // Unset: a fresh one.
  std::optional<uint64_t> seed;
  // Seconds to wait for the daemon.
  double connect_timeout = 10;
  // Given by a supervisor: see v1::Hello.
  std::string identity;
  bool will_restart = false;
  bool replaced_if_lost = false;
  // Called on another thread if the daemon is done with the worker and, three seconds later, the
  // env still keeps Run from returning. It gets what Run would return. Only ending the process
  // helps then.
  std::function<void(const Status&)> on_stuck;
  ConnectionOptions connection;
  // As in v1::Hello.
  bool for_evaluation = false;
};

// Steps envs for one collector, on the thread that calls Run, while a second thread talks to the
// daemon.
class Worker {
 public:
  explicit Worker(WorkerOptions options) : options_(std::move(options)) {}

  // Call it once. Returns OK when the collector needs the worker no more or after Leave,
  // kWorkerError when the env or the policy failed, and otherwise what the daemon said.
  Status Run();

  // From any thread: sends the finished steps and leaves. Run returns after the step in progress.
  void Leave() { outbox_.Close(""); }

 private:
  Status Step(std::unique_ptr<Stepper>& stepper);

  const WorkerOptions options_;
  StepOutbox outbox_;
};

}  // namespace forebay
