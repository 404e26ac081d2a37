// Many workers and trainers on one large table for a long time, with checkpoints: what the
// processes hold, and how long samples wait. See --help.

#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <future>

#include "CLI/CLI.hpp"
#include "absl/cleanup/cleanup.h"
#include "bench/cartpole_check.h"
#include "client/client.h"
#include "client/local_daemon.h"
#include "core/util/random.h"
#include "worker/supervisor.h"

namespace forebay {
namespace {

constexpr int kPeriods = 10;
constexpr int64_t kBatch = 256;
constexpr auto kTrainerStep = std::chrono::milliseconds(10);
constexpr double kSamplesPerInsert = 2;

struct Settings {
  double seconds = 600;
  int workers = 256;
  int trainers = 8;
  int64_t publish_steps = 100;
  int64_t capacity = 26'000'000;
  std::string folder = "build";
};

// Waits by their length in steps of 10 microseconds, so that its memory is flat too. Thread-safe.
class Waits {
 public:
  void Add(Duration wait) {
    ++counts_[std::min<size_t>(wait / std::chrono::microseconds(10), counts_.size() - 1)];
  }

  void Print(const char* label) const {
    int64_t total = 0;
    int64_t slow = 0;
    for (size_t i = 0; i < counts_.size(); ++i) {
      total += counts_[i];
      if (i >= 5000) slow += counts_[i];
    }
    fmt::print(
        "{:<22} {:>8} samples  median {:.2f}  99% {:.2f}  99.9% {:.2f}  longest {:.2f} ms  over 50 "
        "ms: {}\n",
        label, total, MillisecondsAt(total / 2), MillisecondsAt(total * 99 / 100),
        MillisecondsAt(total * 999 / 1000), MillisecondsAt(total - 1), slow);
  }

 private:
  double MillisecondsAt(int64_t rank) const {
    size_t step = 0;
    while (rank >= 0 && step < counts_.size()) rank -= counts_[step++];
    return static_cast<double>(step) / 100;
  }

  std::vector<std::atomic<int64_t>> counts_ = std::vector<std::atomic<int64_t>>(1'000'000);
};

struct Shared {
  std::atomic<bool> stop = false;
  // Odd while a checkpoint is being written.
  std::atomic<int64_t> phase = 0;
  Waits during;
  Waits between;
};

// It does not prefetch, so that it meets every pause of the daemon.
Status Train(const std::string& address, int index, const Settings& settings, Shared& shared) {
  const auto transport = index % 2 == 0 ? TransportChoice::kAuto : TransportChoice::kGrpc;
  FOREBAY_ASSIGN(const Client client, Client::Connect(address, {.transport = transport}));
  FOREBAY_ASSIGN(const Table table, client.GetTable("replay"));
  FOREBAY_ASSIGN(const Collector collector, client.GetCollector("train"));
  Random random(index);
  std::vector<double> priorities(kBatch);
  for (int64_t step = 0; !shared.stop; ++step) {
    const int64_t phase = shared.phase;
    const Time start = Clock::now();
    FOREBAY_ASSIGN(const Batch sample, table.Sample(kBatch, {.wait = {60}}));
    (phase % 2 == 1 || phase != shared.phase ? shared.during : shared.between)
        .Add(Clock::now() - start);
    FOREBAY_TRY(CheckCartPoleFrames(sample));
    FOREBAY_ASSIGN(const auto keys, sample.Values<int64_t>(column::kKey));
    for (double& priority : priorities) priority = random.Uniform();
    FOREBAY_TRY(table.UpdatePriorities(keys, priorities).status());
    if (index == 0 && (step + 1) % settings.publish_steps == 0)
      FOREBAY_TRY(collector.PublishParams({}).status());
    std::this_thread::sleep_until(start + kTrainerStep);
  }
  return OkStatus();
}

struct Holdings {
  void Add(int64_t pid) {
    int64_t pages = 0;
    std::ifstream(fmt::format("/proc/{}/statm", pid)) >> pages >> pages;
    megabytes += static_cast<double>(pages * getpagesize()) / 1e6;
    std::error_code gone;
    descriptors += std::distance(
        std::filesystem::directory_iterator(fmt::format("/proc/{}/fd", pid), gone), {});
  }

  double megabytes = 0;
  int64_t descriptors = 0;
};

Status PrintPeriod(const v1::ServerStatus& status, double seconds, const v1::CheckpointInfo& saved,
                   const Settings& settings) {
  Holdings daemon, workers, trainers;
  daemon.Add(status.pid());
  trainers.Add(getpid());
  for (const v1::WorkerStatus& worker : status.collectors(0).workers()) workers.Add(worker.pid());
  fmt::print("{:7.0f} {:9.1f} {:5} {:10.1f} {:5} {:11.1f} {:5} {:11} {:13.0f} {:7.2f}\n", seconds,
             daemon.megabytes, daemon.descriptors, workers.megabytes, workers.descriptors,
             trainers.megabytes, trainers.descriptors, status.tables(0).inserted(),
             static_cast<double>(saved.bytes()) / 1e6, saved.seconds());
  std::fflush(stdout);
  const v1::CollectorStatus& collector = status.collectors(0);
  if (collector.workers_size() == settings.workers && collector.worker_failures() == 0)
    return OkStatus();
  return absl::InternalError("a worker failed");
}

// Each period has one checkpoint, and ends with a look at every process.
Status Watch(const Client& client, const Settings& settings, Shared& shared) {
  fmt::print(
      "seconds daemon MB   fds workers MB   fds trainers MB   fds    inserted checkpoint MB "
      "seconds\n");
  const Time start = Clock::now();
  for (int period = 0; period < kPeriods; ++period) {
    std::this_thread::sleep_until(start +
                                  FromSeconds(settings.seconds * (period + 0.1) / kPeriods));
    ++shared.phase;
    FOREBAY_ASSIGN(const v1::CheckpointInfo saved, client.Checkpoint());
    ++shared.phase;
    std::this_thread::sleep_until(start + FromSeconds(settings.seconds * (period + 1) / kPeriods));
    FOREBAY_ASSIGN(const v1::ServerStatus status, client.GetStatus());
    FOREBAY_TRY(PrintPeriod(status, ToSeconds(Clock::now() - start), saved, settings));
  }
  return OkStatus();
}

StatusOr<Table> Declare(const Client& client, const Settings& settings) {
  TableOptions replay;
  replay.set_capacity(settings.capacity);
  replay.set_min_size(settings.capacity);
  replay.set_sampler("prioritized");
  replay.set_samples_per_insert(kSamplesPerInsert);
  replay.set_tolerance(std::min(1e6, static_cast<double>(settings.capacity)));
  FOREBAY_ASSIGN(Table table, client.CreateTable("replay", replay));
  CollectorOptions train;
  train.set_mode("async");
  train.add_tables(table.name());
  FOREBAY_TRY(client.CreateCollector("train", train).status());
  return table;
}

Status Soak(const std::string& address, const Settings& settings) {
  FOREBAY_ASSIGN(const Client client, Client::Connect(address));
  FOREBAY_ASSIGN(const Table table, Declare(client, settings));
  const Supervisor workers(
      {.command = {FOREBAY_PROGRAM, "work", "--server", address, "--collector", "train", "--env",
                   "CartPole-v1", "--num-envs", "8", "--policy", "mlp", "--head", "categorical",
                   "--seed", "0", "--connect-timeout", "600"},
       .processes = settings.workers});
  // Timing begins once all workers are there and the rate limit holds them.
  for (v1::ServerStatus status;
       status.collectors().empty() || status.collectors(0).workers_size() < settings.workers ||
       status.tables(0).size() < settings.capacity || status.tables(0).waiting_writers() == 0;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    FOREBAY_ASSIGN(status, client.GetStatus());
  }
  FOREBAY_ASSIGN(const v1::TableStatus full, table.GetStatus());
  fmt::print("{} workers, {} trainers, {} frames in {:.0f} MB; {} cores\n", settings.workers,
             settings.trainers, full.size(), static_cast<double>(full.bytes()) / 1e6,
             std::thread::hardware_concurrency());

  Shared shared;
  std::vector<std::future<Status>> trainers(settings.trainers);
  for (int index = 0; auto& trainer : trainers) {
    trainer = std::async(std::launch::async, Train, address, index++, std::cref(settings),
                         std::ref(shared));
  }
  Status outcome = Watch(client, settings, shared);
  shared.stop = true;
  for (auto& trainer : trainers) outcome.Update(trainer.get());
  shared.between.Print("between checkpoints");
  shared.during.Print("during checkpoints");
  return outcome;
}

Status Run(const Settings& settings) {
  v1::ServerOptions options;
  options.set_state_dir(settings.folder + "/soak-" + UniqueToken());
  options.set_checkpoint_interval(0);
  const absl::Cleanup remove = [&] { std::filesystem::remove_all(options.state_dir()); };
  FOREBAY_ASSIGN(auto daemon, LocalDaemon::Start(FOREBAY_PROGRAM, {}, options));
  FOREBAY_TRY(Soak(daemon->address(), settings));
  FOREBAY_TRY(daemon->Close());

  const Time start = Clock::now();
  FOREBAY_ASSIGN(daemon, LocalDaemon::Start(FOREBAY_PROGRAM, {}, options));
  const double seconds = ToSeconds(Clock::now() - start);
  FOREBAY_ASSIGN(const Client client, Client::Connect(daemon->address()));
  FOREBAY_ASSIGN(const Table table, client.GetTable("replay"));
  FOREBAY_ASSIGN(const int64_t frames, table.Size());
  FOREBAY_TRY(table.SetRateLimit(std::nullopt));
  FOREBAY_ASSIGN(const Batch sample, table.Sample(10'000, {.wait = {60}}));
  fmt::print("restored {} frames in {:.1f} s\n", frames, seconds);
  return CheckCartPoleFrames(sample);
}

}  // namespace
}  // namespace forebay

int main(int argc, char** argv) try {
  forebay::Settings settings;
  CLI::App app("Runs workers and trainers on one table, with ten checkpoints");
  app.option_defaults()->always_capture_default();
  app.add_option("--seconds", settings.seconds)->check(CLI::PositiveNumber);
  app.add_option("--workers", settings.workers)->check(CLI::PositiveNumber);
  app.add_option("--trainers", settings.trainers)->check(CLI::PositiveNumber);
  app.add_option("--publish-steps", settings.publish_steps, "A trainer's steps between versions")
      ->check(CLI::PositiveNumber);
  app.add_option("--capacity", settings.capacity, "Frames")->check(CLI::PositiveNumber);
  app.add_option("--folder", settings.folder, "Where the checkpoints go, until the end");
  CLI11_PARSE(app, argc, argv);
  const forebay::Status status = forebay::Run(settings);
  if (!status.ok()) fmt::print(stderr, "{}\n", forebay::MessageOf(status));
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
