// What only the simulator can show of the same-host path: its copies, and its failures.

#include <csignal>
#include <future>

#include "tests/support/restartable.h"
#include "tests/support/stacked_envs.h"
#include "tests/support/trainer_stream.h"

namespace forebay {
namespace {

constexpr char kGpuQueue[] = "capacity: 1000 device: 'cuda' sampler: 'fifo' max_times_sampled: 1";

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

TEST(CudaIpc, ABatchIsOneCopyOnTheGpuAndTheRingIsClosedAfterwards) {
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
  EXPECT_EQ(after.waits, before.waits);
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

TEST(CudaIpc, WritesGoThroughTheHostIfEitherSideCannotShare) {
  for (const bool in_daemon : {true, false}) {
    const auto cluster = ClusterWith("CUDA_SIM_FAULT", in_daemon ? "cudaIpcGetMemHandle 801" : "");
    cuda_sim::Inject(in_daemon ? "" : "cudaIpcOpenMemHandle 205");
    const Table table = cluster->AddTable(kGpuQueue);
    for (int64_t first = 0; first < 30; first += 10)
      Must(table.Extend(Must(NumberedRows(first, {10}).To(FirstGpu()))));
    cuda_sim::Inject("");
    EXPECT_EQ(Integers(Must(table.Sample(30)), "id"), Range(0, 30));
    EXPECT_EQ(Must(cluster->client().GetStatus()).sharing().cuda_ipc_writes(), 0);
  }
}

TEST(CudaIpc, IsTriedAgainOnceAFullCardHasRoom) {
  const Cluster cluster(FOREBAY_SIM_PROGRAM);
  const Table table = cluster.AddTable(kGpuQueue);
  const auto writes_that_stayed = [&] {
    Must(table.Extend(Must(NumberedRows(0, {10}).To(FirstGpu()))));
    const Batch sample = Must(table.Sample(10, {.device = "cuda"}));
    EXPECT_EQ(Integers(Must(sample.To(Device())), "id"), Range(0, 10));
    return Must(cluster.client().GetStatus()).sharing().cuda_ipc_writes();
  };
  cuda_sim::Inject("cudaIpcOpenMemHandle 2");
  EXPECT_EQ(writes_that_stayed(), 0);
  EXPECT_EQ(cluster.client().transport().Batches(Transport::kCudaIpc), 0);
  cuda_sim::Inject("");
  WaitUntil([&] { return writes_that_stayed() > 0; });
  EXPECT_EQ(cluster.client().transport().transport, Transport::kCudaIpc);
}

TEST(GpuFaults, AWriteIsStoredAndLinkedWhateverItsWriterHasRunOutOf) {
  const Cluster cluster(FOREBAY_SIM_PROGRAM);
  // Each of another size, which the pools do not have.
  int64_t steps = 250;
  for (const char* fault : {"cudaMalloc 2", "cudaLaunchKernel 2", "cudaHostAlloc 2"}) {
    const Table table = cluster.AddTable("capacity: 20000 device: 'cuda'", fault);
    steps *= 4;
    const Batch frames =
        StackedEnvs(StackedEnvs::Kind::kApart, 1, 2, steps).Step(steps).Select([](const Column& c) {
          return !c.name.starts_with("collector/");
        });
    const Batch on_gpu = Must(frames.To(FirstGpu()));
    cuda_sim::Inject(fault);
    Must(table.SendFrames(on_gpu));
    Must(table.Flush(kPatient));
    cuda_sim::Inject("");
    EXPECT_EQ(Integers(Must(table.SampleEpisodes(1)), column::kReward), Range(0, steps)) << fault;
  }
}

TEST(GpuFaults, ASampleForAFullGpuLeavesOutAndItsQueueAsTheyWere) {
  const Cluster cluster(FOREBAY_SIM_PROGRAM);
  const Table table = cluster.AddTable(kGpuQueue);
  Must(table.Extend(NumberedRows(1, {1000})));
  const Batch out = Must(table.EmptyBatch(1000, {.device = "cuda"}));
  cuda_sim::Inject("cudaMalloc 2");
  EXPECT_TRUE(Fails(table.Sample(1000, {.out = out}), StatusCode::kResourceExhausted, "of cuda:0"));
  cuda_sim::Inject("");
  EXPECT_THAT(Integers(Must(out.To(Device())), "id"), Each(0));
  Must(table.Sample(1000, {.wait = kPatient, .out = out}));
  EXPECT_EQ(Integers(Must(out.To(Device())), "id"), Range(1, 1000));
}

TEST(GpuFaults, WritesThatWereQueuedAcrossARestartAreStoredOnce) {
  Restartable daemon("", FOREBAY_SIM_PROGRAM);
  const Client client = daemon.Connect();
  const Table table = Must(client.CreateTable("replay", Proto<TableOptions>(kGpuQueue)));
  const auto send = [&](int64_t first) {
    Must(table.SendFrames(Must(NumberedRows(first, {10}).To(FirstGpu()))));
  };
  send(0);
  Must(table.Flush(kPatient));
  ASSERT_TRUE(daemon.End(SIGTERM).ok());
  for (const int64_t first : {10, 20}) send(first);
  Must(daemon.Start("", FOREBAY_SIM_PROGRAM));
  Must(table.Flush(kPatient));
  EXPECT_EQ(Must(table.Size()), 30);
  EXPECT_EQ(Integers(Must(table.Sample(30)), "id"), Range(0, 30));
  EXPECT_EQ(Must(client.GetStatus()).sharing().cuda_ipc_writes(), 2);
}

TEST(GpuFaults, AStickyErrorLeavesTheLastCheckpointWhole) {
  Gpus().IgnoreError();
  // The first launch tries the kernel, and a checkpoint of rows in one stretch needs none.
  setenv("CUDA_SIM_FAULT", "kernel 700 1", 1);
  Restartable daemon("", FOREBAY_SIM_PROGRAM);
  unsetenv("CUDA_SIM_FAULT");
  const Table table = Must(daemon.Direct().CreateTable("replay", Proto<TableOptions>(kGpuQueue)));
  Must(table.Extend(NumberedRows(0, {10})));
  Must(table.Extend(Must(NumberedRows(10, {10}).To(FirstGpu()))));
  // These rows are still staged when the checkpoint begins.
  Must(table.Extend(NumberedRows(20, {10})));
  Must(daemon.Direct().Checkpoint(kPatient));
  Must(table.Extend(NumberedRows(30, {10})));
  EXPECT_THAT(MessageOf(table.Sample(5).status()), HasSubstr("CUDA error 700"));
  EXPECT_EQ(daemon.process().Wait(DeadlineAfter(Clock::now(), kPatient.timeout)).value().code, 1);

  Must(daemon.Start("", FOREBAY_SIM_PROGRAM));
  const Table restored = Must(daemon.Direct().GetTable("replay"));
  EXPECT_EQ(Must(restored.Size()), 30);
  const Batch all = Must(restored.Sample(30));
  EXPECT_EQ(Integers(all, "id"), Range(0, 30));
  EXPECT_TRUE(AreNumberedRows(all));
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
