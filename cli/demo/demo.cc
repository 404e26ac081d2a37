#include "absl/cleanup/cleanup.h"
#include "cli/commands.h"
#include "cli/demo/trainer.h"
#include "cli/stop_signals.h"
#include "client/local_daemon.h"
#include "worker/enrolment.h"
#include "worker/envs/registry.h"
#include "worker/worker.h"

namespace forebay::cli {

StatusOr<bool> Demo(const DemoFlags& flags) {
  constexpr char kEnv[] = "CartPole-v1";
  BlockStopSignals();
  std::atomic<bool> interrupted = false;
  const StopWatcher watcher([&interrupted] { interrupted = true; });
  const Wait wait = {.timeout = 30, .interrupted = [&interrupted] { return interrupted.load(); }};

  FOREBAY_ASSIGN(const auto daemon, LocalDaemon::Start(OwnExecutable()));
  FOREBAY_ASSIGN(const ConnectionOptions connection, daemon->Connection());
  FOREBAY_ASSIGN(const Client client,
                 Client::Connect(daemon->address(), {.connection = connection}));
  FOREBAY_ASSIGN(const v1::ServerStatus status, client.GetStatus());
  const bool has_gpu = !status.gpus().empty();
  FOREBAY_ASSIGN(const Training training,
                 SetUpTraining(client, has_gpu ? "cuda:0" : "cpu", flags.seed));
  fmt::print(
      "daemon on {}, metrics on {}\nreplay table on {} ({})\ntraining DQN on {} with 2 worker "
      "processes, seed {}\n",
      client.address(), client.metrics_url(), has_gpu ? "cuda:0" : "cpu",
      has_gpu ? status.gpus(0) : status.no_gpu_reason(), kEnv, flags.seed);
  std::fflush(stdout);

  SupervisorOptions workers = {.command = {OwnExecutable(),
                                           "work",
                                           "--server",
                                           client.address(),
                                           "--collector",
                                           training.collector.name(),
                                           "--env",
                                           kEnv,
                                           "--num-envs",
                                           "4",
                                           "--policy",
                                           "mlp",
                                           "--activation",
                                           "relu",
                                           "--seed",
                                           std::to_string(flags.seed),
                                           "--reconnect-timeout",
                                           "0",
                                           "--keepalive-timeout",
                                           "inf"},
                               .processes = 2};
  FOREBAY_TRY(Enrol(client.address(), training.collector.name(), wait, workers, connection));
  const Supervisor supervisor(std::move(workers));

  // A worker can also be a thread. This one plays each evaluation episode in an env of its own.
  FOREBAY_ASSIGN(EnvFactory env, FindEnv(kEnv));
  Worker judge({.server = client.address(),
                .collector = training.judge.name(),
                .env = std::move(env),
                .policy = MlpPolicyFactory({.activation = Activation::kRelu}),
                .num_envs = kEvaluationEpisodes,
                .seed = ~flags.seed,
                .connection = connection});
  // If it fails, the trainer's evaluation says so.
  std::thread judging([&judge] { judge.Run().IgnoreError(); });
  const absl::Cleanup stop_judging = [&] {
    judge.Leave();
    judging.join();
  };

  const StatusOr<double> mean_return = Train(training, flags.seed, wait);
  FOREBAY_TRY(mean_return.status());
  fmt::print("mean return over {} evaluation episodes: {:.1f}\n", kEvaluationEpisodes,
             *mean_return);
  return *mean_return >= kSolvedReturn;
}

}  // namespace forebay::cli
