// CartPole under the built-in MLP: two workers into a table, against two loops that only step.
//
//   forebay_bench [SECONDS [REPEATS]]

#include <algorithm>
#include <future>

#include "bench/cartpole_check.h"
#include "client/client.h"
#include "client/local_daemon.h"
#include "worker/envs/classic_control.h"
#include "worker/envs/registry.h"
#include "worker/policies/mlp.h"
#include "worker/supervisor.h"

namespace forebay {
namespace {

constexpr int kWorkers = 2;
constexpr int64_t kEnvs = 64;
constexpr int64_t kCapacity = 1'000'000;

// The same env and policy as a worker's, with nothing recorded or sent.
StatusOr<double> BareLoop(double seconds, uint64_t seed) {
  FOREBAY_ASSIGN(const EnvFactory make_env, FindEnv("CartPole-v1"));
  FOREBAY_ASSIGN(const auto env, make_env({.envs = kEnvs, .seed = seed}));
  FOREBAY_ASSIGN(const auto policy,
                 MlpPolicyFactory({Head::kCategorical})({env->spec(), kEnvs, seed, seed}));

  std::array<float, kEnvs * CartPole::kObservationSize> observation;
  std::array<int64_t, kEnvs> action;
  std::array<float, kEnvs> reward;
  std::array<bool, kEnvs> terminated, truncated, ended;
  const std::array observations = {reinterpret_cast<std::byte*>(observation.data())};
  const std::array actions = {reinterpret_cast<std::byte*>(action.data())};
  ended.fill(true);

  const Time start = Clock::now();
  int64_t steps = 0;
  for (; steps % 64 != 0 || Clock::now() < start + FromSeconds(seconds); ++steps) {
    FOREBAY_TRY(env->Reset(ended.data(), observations));
    FOREBAY_TRY(policy->Act(observations, ended.data(), actions));
    FOREBAY_TRY(
        env->Step(actions, {observations, reward.data(), terminated.data(), truncated.data()}));
    for (int64_t i = 0; i < kEnvs; ++i) ended[i] = terminated[i] || truncated[i];
  }
  return static_cast<double>(steps * kEnvs) / ToSeconds(Clock::now() - start);
}

StatusOr<double> BareLoops(double seconds) {
  std::array<std::future<StatusOr<double>>, kWorkers> loops;
  for (int i = 0; i < kWorkers; ++i)
    loops[i] = std::async(std::launch::async, BareLoop, seconds, i);
  double total = 0;
  for (auto& loop : loops) {
    FOREBAY_ASSIGN(const double rate, loop.get());
    total += rate;
  }
  return total;
}

StatusOr<double> ThroughForebay(double seconds) {
  FOREBAY_ASSIGN(const auto daemon, LocalDaemon::Start(FOREBAY_PROGRAM));
  FOREBAY_ASSIGN(const Client client, Client::Connect(daemon->address()));
  TableOptions replay;
  replay.set_capacity(kCapacity);
  replay.set_min_size(kCapacity);
  FOREBAY_ASSIGN(const Table table, client.CreateTable("replay", replay));
  CollectorOptions train;
  train.set_mode("async");
  train.add_tables(table.name());
  FOREBAY_TRY(client.CreateCollector("train", train).status());
  const Supervisor workers(
      {.command = {FOREBAY_PROGRAM, "work", "--server", daemon->address(), "--collector", "train",
                   "--env", "CartPole-v1", "--num-envs", std::to_string(kEnvs), "--policy", "mlp",
                   "--head", "categorical", "--seed", "0"},
       .processes = kWorkers});

  // Timing begins once the table has been filled.
  FOREBAY_TRY(table.Sample(1, {.wait = {60}}).status());
  const Time start = Clock::now();
  FOREBAY_ASSIGN(const v1::TableStatus first, table.GetStatus());
  std::this_thread::sleep_for(FromSeconds(seconds));
  FOREBAY_ASSIGN(const v1::TableStatus last, table.GetStatus());
  const double rate =
      static_cast<double>(last.inserted() - first.inserted()) / ToSeconds(Clock::now() - start);
  FOREBAY_ASSIGN(const Batch sample, table.Sample(10'000));
  FOREBAY_TRY(CheckCartPoleFrames(sample));
  return rate;
}

double Median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

Status Run(double seconds, int64_t repeats) {
  if (!(seconds > 0) || repeats < 1) return Invalid("usage: forebay_bench [SECONDS [REPEATS]]");
  fmt::print("CartPole-v1, MLP 4-64-64-2, {} workers of {} envs, async into a table; {} cores\n",
             kWorkers, kEnvs, std::thread::hardware_concurrency());
  const auto print = [](const std::string& label, double bare, double forebay, double share) {
    fmt::print("{:<8} bare loops {:5.2f} M frames/s   Forebay {:5.2f} M frames/s   {:3.0f}%\n",
               label, bare / 1e6, forebay / 1e6, 100 * share);
    std::fflush(stdout);
  };
  std::vector<double> bare, forebay, shares;
  // They alternate, since a machine's speed drifts.
  for (int64_t repeat = 1; repeat <= repeats; ++repeat) {
    FOREBAY_ASSIGN(bare.emplace_back(), BareLoops(seconds));
    FOREBAY_ASSIGN(forebay.emplace_back(), ThroughForebay(seconds));
    shares.push_back(forebay.back() / bare.back());
    print(fmt::format("run {}", repeat), bare.back(), forebay.back(), shares.back());
  }
  print("median", Median(bare), Median(forebay), Median(shares));
  return OkStatus();
}

}  // namespace
}  // namespace forebay

int main(int argc, char** argv) {
  const forebay::Status status = forebay::Run(argc > 1 ? std::strtod(argv[1], nullptr) : 3,
                                              argc > 2 ? std::strtol(argv[2], nullptr, 10) : 7);
  if (!status.ok()) fmt::print(stderr, "{}\n", forebay::MessageOf(status));
  return status.ok() ? 0 : 1;
}
