// Workers whose env has its observations on a GPU. Linked once against the simulated CUDA runtime
// and once against the real one.

#include <csignal>
#include <thread>

#include "core/device/stream.h"
#include "tests/support/restartable.h"
#include "tests/support/same_host.h"
#include "worker/worker.h"

namespace forebay {
namespace {

constexpr int kEnvs = 3;

// Env i observes 1,000 i plus its steps so far, and its episodes have i + 2 steps. The last env's
// are truncated, and the others' terminated.
class CountingEnv final : public Env {
 public:
  CountingEnv(Device device, bool lacks_final_observations)
      : spec_({.observations = {{column::kObservation, DType::kInt64, {}}},
               .actions = {ActionSpace::Discrete(2)},
               .envs = kEnvs,
               .lacks_final_observations = lacks_final_observations,
               .writes_frames = true,
               .gpu = device.is_cuda() ? std::optional(device) : std::nullopt}) {}

  const EnvSpec& spec() const override { return spec_; }
  Status Attach(const StepFrames& frames) override {
    frames_ = frames;
    return OkStatus();
  }
  Status Reset(const bool* /*which*/, Arrays /*observations*/) override { return OkStatus(); }

  Status Step(Arrays /*actions*/, const StepResult& result) override {
    Ints now, next;
    for (int env = 0; env < kEnvs; ++env) {
      now.push_back(int64_t{1000} * env + steps_);
      next.push_back(now.back() + 1);
      const bool ends = (steps_ + 1) % (env + 2) == 0;
      result.rewards[env] = static_cast<float>(now.back());
      result.terminated[env] = ends && env < kEnvs - 1;
      result.truncated[env] = ends && env == kEnvs - 1;
    }
    ++steps_;
    const StepFrames observations = {
        Must(Batch::FromArrays({kEnvs}, {Array::Of(column::kObservation, now),
                                         Array::Of(column::kNextObservation, next)}))};
    if (!frames_.on_gpu) {
      const auto is_observation = [](const Column& c) { return c.name.ends_with("observation"); };
      return observations.CopyTo({frames_.on_host.Select(is_observation)}, 0);
    }
    const Batch there = Must(observations.on_host.To(frames_.on_gpu->device()));
    return StepFrames{.on_gpu = there}.CopyTo(frames_, 0);
  }

 private:
  const EnvSpec spec_;
  StepFrames frames_;
  int64_t steps_ = 0;
};

// On a thread of this process.
class RunningWorker {
 public:
  RunningWorker(const std::string& server, const std::string& collector, Device device,
                bool lacks_final_observations = false)
      : worker_({.server = server,
                 .collector = collector,
                 .env = [=](const EnvContext&) -> StatusOr<std::unique_ptr<Env>> {
                   return {std::make_unique<CountingEnv>(device, lacks_final_observations)};
                 },
                 .seed = 1}),
        thread_([this] { Must(worker_.Run()); }) {}
  ~RunningWorker() { worker_.Leave(); }
  RunningWorker(const RunningWorker&) = delete;
  RunningWorker& operator=(const RunningWorker&) = delete;

 private:
  Worker worker_;
  std::jthread thread_;
};

Collector Feed(const Client& client, const std::string& table, const std::string& more) {
  return Must(client.CreateCollector(
      table, Proto<CollectorOptions>(fmt::format("mode: 'async' tables: '{}' {}", table, more))));
}

// Checks each frame against itself, and returns the observations in order.
Ints CheckedObservations(const Table& table) {
  Ints all;
  TableScan scan = Must(table.Scan(1000));
  while (const std::optional<Batch> read = Must(scan.Next())) {
    const Batch frames = Must(read->To(Device()));
    const Ints now = Integers(frames, column::kObservation);
    EXPECT_EQ(now, Integers(frames, column::kReward));
    for (size_t row = 0; const int64_t next : Integers(frames, column::kNextObservation))
      EXPECT_EQ(next, now[row++] + 1);
    all.insert(all.end(), now.begin(), now.end());
  }
  return all;
}

class GpuWorkers : public SameHostTest {
 protected:
  Ints Collect(const Table& table, bool lacks_final_observations) const {
    const Collector collector = Feed(cluster.client(), table.name(), "total_frames: 600");
    const RunningWorker worker(cluster.client().address(), table.name(), device,
                               lacks_final_observations);
    WaitUntil([&] { return Must(collector.GetStatus()).finished(); });
    return CheckedObservations(table);
  }
};

TEST_P(GpuWorkers, StoreWhatTheyWouldThroughTheHost) {
  for (const bool lacks : {false, true}) {
    const int64_t before = Sharing().cuda_ipc_writes();
    const Ints expected =
        Collect(cluster.AddTable("capacity: 500", fmt::format("host-{}", lacks)), lacks);
    EXPECT_EQ(expected.size(), 500);
    // Casts need the host.
    const Table casting =
        AddThere("capacity: 500 transforms {dtype_cast {column: 'observation' dtype: 'int32'}}",
                 fmt::format("casting-{}", lacks));
    EXPECT_EQ(Collect(casting, lacks), expected);
    EXPECT_EQ(Sharing().cuda_ipc_writes(), before);
    EXPECT_EQ(Collect(AddThere("capacity: 500", fmt::format("there-{}", lacks)), lacks), expected);
    EXPECT_EQ(Sharing().cuda_ipc_writes() > before, device.is_cuda());
  }
}

TEST_P(GpuWorkers, GoThroughTheHostWhenThereIsNoRoomToShare) {
  const Cluster tight(MatchingDaemon(), "shared_memory_limit = 0");
  const Table table = tight.AddTable(fmt::format("capacity: 500 device: '{}'", device.Name()));
  const Collector collector = Feed(tight.client(), table.name(), "total_frames: 300");
  const RunningWorker worker(tight.client().address(), table.name(), device);
  WaitUntil([&] { return Must(collector.GetStatus()).finished(); });
  EXPECT_EQ(CheckedObservations(table).size(), 300);
  EXPECT_EQ(Must(tight.client().GetStatus()).sharing().cuda_ipc_writes(), 0);
}

TEST_P(GpuWorkers, KeepStepsThatATableHoldsBackThroughARestart) {
  Restartable daemon("", MatchingDaemon());
  const Client client = daemon.Connect();
  const Table table = Must(client.CreateTable(
      "replay",
      Proto<TableOptions>(fmt::format(
          "capacity: 900 device: '{}' samples_per_insert: 1 tolerance: 60", device.Name()))));
  const Collector collector = Feed(client, "replay", "total_frames: 600");
  const RunningWorker worker(client.address(), "replay", device);
  WaitUntil([&] {
    const v1::CollectorStatus status = Must(collector.GetStatus());
    return status.workers_size() == 1 && status.workers(0).state() == "idle" &&
           status.workers(0).frames() > status.frames();
  });
  EXPECT_TRUE(daemon.End(SIGTERM).ok());
  Must(daemon.Start("", MatchingDaemon()));
  Must(table.SetRateLimit(std::nullopt));
  WaitUntil([&] { return Must(collector.GetStatus()).finished(); });
  const Ints observations = CheckedObservations(table);
  ASSERT_EQ(observations.size(), 600);
  for (int64_t row = 0; row < 600; ++row)
    ASSERT_EQ(observations[row], row % kEnvs * 1000 + row / kEnvs);
}

INSTANTIATE_TEST_SUITE_P(Transports, GpuWorkers, kEveryDevice, DeviceTestName);

}  // namespace
}  // namespace forebay
