// What only the simulator can show of the same-host path: its copies, and its failures.

#include <csignal>
#include <future>

#include "tests/support/cluster.h"
#include "tests/support/cuda_sim/cuda_sim.h"

namespace forebay {
namespace {

constexpr char kGpuQueue[] = "capacity: 1000 device: 'cuda' sampler: 'fifo' max_times_sampled: 1";

// A simulated daemon that starts with one more variable in its environment.
std::unique_ptr<Cluster> ClusterWith(const char* variable, const char* value) {
  // This process's simulator reads its own at the first call.
  Gpus().IgnoreError();
  setenv(variable, value, 1);
  auto cluster = std::make_unique<Cluster>(FOREBAY_SIM_PROGRAM);
  unsetenv(variable);
  return cluster;
}

// Streams all of a queue to the GPU, and checks that no frame is lost, repeated or wrong.
void DrainToGpu(const Cluster& cluster, const char* device = "cuda") {
  const Table table = cluster.AddTable(kGpuQueue);
  Must(table.Extend(NumberedRows(0, {1000})));
  SampleStream samples = Must(table.Samples(10, {.device = device, .prefetch = 40}));
  for (int64_t first = 0; first < 1000; first += 10) {
    const Batch sample = Must(samples.Next(kPatient)).value();
    ASSERT_EQ(sample.device(), Must(Device::Parse(device)));
    const Batch on_host = Must(sample.To(Device()));
    ASSERT_EQ(Integers(on_host, "id"), Range(first, 10));
    ASSERT_TRUE(AreNumberedRows(on_host));
  }
}

TEST(CudaIpc, ABatchIsOneCopyOnTheGpuAndOneWaitAndTheRingIsClosedAfterwards) {
  const Cluster cluster(FOREBAY_SIM_PROGRAM);
  Must(cluster.AddTable("capacity: 100 device: 'cuda:1' sampler: 'prioritized'")
           .Extend(NumberedRows(0, {100})));
  const cuda_sim::Counts before = cuda_sim::GetCounts();
  Batch sample;
  {
    const Table table = Must(cluster.Connect(TransportChoice::kAuto).GetTable("replay"));
    for (int i = 0; i < 5; ++i) sample = Must(table.Sample(64, {.device = "cuda:1"}));
    EXPECT_GT(cuda_sim::GetCounts().imports, before.imports);
  }
  const cuda_sim::Counts after = cuda_sim::GetCounts();
  EXPECT_EQ(after.host_bytes, before.host_bytes);
  EXPECT_EQ(after.device_to_device_copies, before.device_to_device_copies + 5);
  EXPECT_EQ(after.waits, before.waits + 5);
  EXPECT_EQ(after.imports, before.imports);
  EXPECT_EQ(after.calls_unsafe_in_capture, before.calls_unsafe_in_capture);
  EXPECT_EQ(Must(Device::Parse("cuda")).Name(), "cuda:0");
  const Batch on_host = Must(sample.To(Device()));
  EXPECT_EQ(Integers(on_host, "id"), NumbersOfKeys(Integers(on_host, column::kKey)));
  EXPECT_THAT(Reals(on_host, column::kWeight), Each(1));
}

TEST(CudaIpc, MoreBlocksThanEventsCanBeOnTheirWay) {
  const Cluster cluster(FOREBAY_SIM_PROGRAM);
  DrainToGpu(cluster);
  EXPECT_EQ(cluster.client().transport().Batches(Transport::kCudaIpc), 100);
}

TEST(CudaIpc, GpusAreMatchedByUuidAndNotByNumber) {
  const auto cluster = ClusterWith("CUDA_SIM_FIRST_GPU", "1");
  DrainToGpu(*cluster, "cuda:1");
  EXPECT_EQ(cluster->client().transport().Batches(Transport::kCudaIpc), 100);
  DrainToGpu(*cluster, "cuda:0");
  EXPECT_EQ(cluster->client().transport().Batches(Transport::kSharedMemory), 100);
  EXPECT_THAT(cluster->client().transport().reason, HasSubstr("on another GPU"));

  const Table table = cluster->AddTable("capacity: 5 device: 'auto'", "auto");
  const auto write_from = [&](const char* gpu) {
    return table.Extend(Must(NumberedRows(0, {1}).To(Must(Device::Parse(gpu)))));
  };
  EXPECT_TRUE(Fails(write_from("cuda:0"), StatusCode::kFailedPrecondition,
                    "a GPU that the daemon does not have"));
  Must(write_from("cuda:1"));
  EXPECT_EQ(Must(table.GetStatus()).device(), "cuda:0");
}

TEST(CudaIpc, AClientThatCannotImportLosesNothingAndGoesOnThroughSharedMemory) {
  for (const char* fault : {"cudaIpcOpenMemHandle 205", "cudaIpcOpenEventHandle 205 3"}) {
    const Cluster cluster(FOREBAY_SIM_PROGRAM);
    cuda_sim::Inject(fault);
    DrainToGpu(cluster);
    cuda_sim::Inject("");
    const TransportStatus status = cluster.client().transport();
    EXPECT_EQ(status.transport, Transport::kSharedMemory);
    EXPECT_GT(status.Batches(Transport::kGrpc), 0);
    EXPECT_THAT(status.reason, HasSubstr("no CUDA IPC: cudaIpcOpen"));
    EXPECT_EQ(cuda_sim::GetCounts().imports, 0);
  }
}

TEST(CudaIpc, ADaemonThatCannotExportUsesSharedMemory) {
  for (const char* fault : {"cudaIpcGetMemHandle 801", "cudaIpcGetEventHandle 205 3"}) {
    const auto cluster = ClusterWith("CUDA_SIM_FAULT", fault);
    DrainToGpu(*cluster);
    EXPECT_EQ(cluster->client().transport().Batches(Transport::kSharedMemory), 100);
    EXPECT_THAT(cluster->client().transport().reason, HasSubstr("no CUDA IPC: cudaIpcGet"));
  }
}

TEST(CudaIpc, ADaemonThatCannotRecordAnEventWaitsItself) {
  const auto cluster = ClusterWith("CUDA_SIM_FAULT", "cudaEventRecord 2");
  DrainToGpu(*cluster);
  EXPECT_EQ(cluster->client().transport().Batches(Transport::kCudaIpc), 100);
}

TEST(GpuFaults, RunningOutOfMemoryRefusesOneRequestWithTheSizes) {
  const Cluster cluster(FOREBAY_SIM_PROGRAM);
  const Table table = cluster.AddTable("capacity: 2 device: 'cuda'");
  Must(table.Add(
      Must(Batch::FromArrays({}, {Array::Of("a", std::vector<uint8_t>(1 << 20), {1 << 20})}))));
  for (const char* device : {"cuda", "cpu"}) {
    EXPECT_TRUE(
        Fails(table.Sample(1500, {.device = device}), StatusCode::kResourceExhausted,
              "cannot allocate 1.5 GiB of cuda:0 memory: the GPU is out of memory, with 10"));
    EXPECT_EQ(Must(table.Sample(1, {.device = "cuda"})).rows(), 1);
    EXPECT_EQ(cluster.client().transport().transport, Transport::kCudaIpc);
  }
  EXPECT_EQ(Must(table.GetStatus()).sampled(), 2);
}

TEST(GpuFaults, AClientWithAFullGpuLosesNoCollectorBatchAndNoRoom) {
  Cluster cluster(FOREBAY_SIM_PROGRAM);
  const Collector collector =
      cluster.AddCollector("num_workers: 1 frames_per_batch: 5 device: 'cuda'");
  cluster.Work(1, {"--env", "CartPole-v1"});
  cuda_sim::Inject("cudaMalloc 2");
  for (int i = 0; i < 1100; ++i) {
    ASSERT_TRUE(Fails(collector.Next({.wait = kPatient}), StatusCode::kResourceExhausted,
                      "of cuda:0 memory"));
  }
  cuda_sim::Inject("");
  EXPECT_EQ(Integers(Must(NextBatch(collector).To(Device())), column::kStep), Range(0, 5));
  EXPECT_EQ(Must(cluster.client().GetStatus()).sharing().bytes(), 3 << 20);
}

TEST(GpuFaults, AFaultInAGatherThatOnlyTheClientWaitsForEndsTheDaemonAndTheWait) {
  const auto cluster = ClusterWith("CUDA_SIM_FAULT", "kernel 700 1");
  const Table table = cluster->AddTable(kGpuQueue);
  Must(table.Extend(NumberedRows(0, {10})));
  auto waiting = std::async([&] { return cluster->AddTable("capacity: 1", "empty").Sample(1); });
  WaitUntil([&] {
    const v1::ServerStatus status = Must(cluster->client().GetStatus());
    return status.tables(0).waiting_samplers() == 1;
  });
  EXPECT_TRUE(
      Fails(table.Sample(5, {.device = "cuda"}), StatusCode::kUnavailable, "the daemon has gone"));
  EXPECT_TRUE(Fails(waiting.get(), StatusCode::kUnavailable, "after a fatal CUDA error"));
  EXPECT_EQ(cluster->AwaitExit().code, 1);
}

TEST(GpuFaults, AClientDoesNotWaitForEverOnADaemonThatWasKilledMidGather) {
  const auto cluster = ClusterWith("CUDA_SIM_FAULT", "kernel 700 1");
  const Table table = cluster->AddTable(kGpuQueue);
  Must(table.Extend(NumberedRows(0, {10})));
  const auto kill_once_mapped = [&] {
    if (cuda_sim::GetCounts().imports > 0) cluster->daemon().process().Signal(SIGKILL);
    return false;
  };
  EXPECT_TRUE(Fails(table.Sample(5, {.device = "cuda", .wait = {.interrupted = kill_once_mapped}}),
                    StatusCode::kUnavailable, "the daemon has gone"));
  cluster->AwaitExit();
}

}  // namespace
}  // namespace forebay
