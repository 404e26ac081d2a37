// What only the simulator can show: that it is strict, and what the back end asks of CUDA.

#include "tests/support/cuda_sim/cuda_sim.h"

#include <cuda_runtime.h>

#include "server/catalog.h"
#include "tests/support/table_rig.h"
#include "tests/support/trainer_stream.h"

namespace forebay {
namespace {

using cuda_sim::GetCounts;

TEST(CudaSim, WorkRunsOnlyWhenWaitedForAndOnlyThatFar) {
  void* device = nullptr;
  void* host = nullptr;
  cudaStream_t stream = nullptr, other = nullptr;
  cudaEvent_t event = nullptr;
  cudaMalloc(&device, 1);
  cudaHostAlloc(&host, 2, 0);
  cudaStreamCreateWithFlags(&stream, 0);
  cudaStreamCreateWithFlags(&other, 0);
  cudaEventCreateWithFlags(&event, 0);
  auto* bytes = static_cast<unsigned char*>(host);
  bytes[0] = bytes[1] = 0;
  cudaMemcpyAsync(bytes, device, 1, cudaMemcpyDefault, stream);
  cudaEventRecord(event, stream);
  cudaMemcpyAsync(bytes + 1, device, 1, cudaMemcpyDefault, stream);
  cudaStreamSynchronize(other);
  EXPECT_EQ(bytes[0], 0);
  cudaEventSynchronize(event);
  EXPECT_EQ(bytes[0], cuda_sim::kPoison);
  EXPECT_EQ(bytes[1], 0);
  cudaStreamSynchronize(stream);
  EXPECT_EQ(bytes[1], cuda_sim::kPoison);

  EXPECT_EQ(cudaMemcpyAsync(bytes, device, 2, cudaMemcpyDefault, stream), cudaErrorInvalidValue);
  cudaSetDevice(1);
  EXPECT_EQ(cuda_sim::Launch([] {}, dim3(), dim3(), stream), cudaErrorInvalidResourceHandle);
  cudaSetDevice(0);
  cudaGetLastError();
  cudaEventDestroy(event);
  cudaStreamDestroy(stream);
  cudaStreamDestroy(other);
}

TEST(CudaSimDeathTest, TheHostCannotReadDeviceMemory) {
  const Batch batch = Must(NumberedRows(0, {1}).To(Must(Device::Parse("cuda"))));
  EXPECT_DEATH(std::ignore = int64_t{*batch.data<volatile int64_t>("id")}, "");
}

TEST(CudaBackEnd, ACastWaitsOnceForAllColumnsOrNotAtAll) {
  const Device gpu = Must(Device::Parse("cuda:0"));
  const cuda_sim::Counts before = GetCounts();
  const Batch there = Must(NumberedRows(0, {8}).To(gpu));
  EXPECT_EQ(GetCounts().waits, before.waits + 1);
  const Batch back = Must(there.To(Device(), /*non_blocking=*/true));
  EXPECT_EQ(GetCounts().waits, before.waits + 1);
  Must(back.Wait());
  Must(back.Wait());
  EXPECT_EQ(GetCounts().waits, before.waits + 2);
  EXPECT_EQ(GetCounts().pageable_copies, before.pageable_copies);
  EXPECT_TRUE(AreNumberedRows(Must(Must(there.To(Must(Device::Parse("cuda:1")))).To(Device()))));
}

Batch OnGpu(int64_t first, bool non_blocking = false) {
  return Must(NumberedRows(first, {8}).To(Must(Device::Parse("cuda")), non_blocking));
}

TEST(CudaBackEnd, NothingWaitsForTheTrainersOtherWork) {
  const TrainerStream trainer;
  const Batch busy = OnGpu(7);
  trainer.value() = -1;
  trainer.QueueRead(busy);
  server::Scheduler scheduler;
  server::Catalog catalog(scheduler, {int64_t{1} << 30});
  const auto table =
      Must(catalog.CreateTable("t", Proto<v1::TableOptions>("capacity: 10 device: 'cuda'")));
  Must(table->Write({Must(OnGpu(0).To(Device()))}));
  EXPECT_TRUE(AreNumberedRows(server::SampleOf(*table, 16)));
  EXPECT_EQ(trainer.value(), -1);
  cudaDeviceSynchronize();
  EXPECT_EQ(trainer.value(), 7);
}

TEST(CudaBackEnd, ABufferIsNotReusedWhileTheTrainersKernelsMayReadIt) {
  const TrainerStream first, second;
  {
    const Batch batch = OnGpu(7, /*non_blocking=*/true);
    const int64_t waits = GetCounts().waits;
    for (const TrainerStream* trainer : {&first, &second}) {
      Must(batch.UseOn(trainer->handle()));
      trainer->QueueRead(batch);
    }
    EXPECT_EQ(GetCounts().waits, waits);
    first.Finish();
    EXPECT_EQ(first.value(), 7);
  }
  for (int i = 0; i < 5; ++i) OnGpu(100);
  second.Finish();
  EXPECT_EQ(second.value(), 7);
}

TEST(CudaBackEnd, NorIsPinnedMemoryWhileTheTrainerUploadsIt) {
  const TrainerStream trainer;
  {
    const Batch pinned = Must(NumberedRows(7, {8}).PinMemory());
    Must(pinned.UseOn(trainer.handle()));
    trainer.QueueRead(pinned);
  }
  for (int i = 0; i < 5; ++i) Must(NumberedRows(100, {8}).PinMemory());
  trainer.Finish();
  EXPECT_EQ(trainer.value(), 7);
}

TEST(CudaBackEnd, ABatchReleasedWhileItsStreamCapturesIsFencedAfterwards) {
  const TrainerStream trainer;
  std::optional<Batch> batch = OnGpu(7);
  const std::byte* const memory = batch->data(0);
  Must(batch->UseOn(trainer.handle()));
  trainer.QueueRead(*batch);
  const int64_t unsafe = GetCounts().calls_unsafe_in_capture;
  trainer.SetCapturing(true);
  batch.reset();
  std::vector<Batch> later = {OnGpu(100), OnGpu(100), OnGpu(100)};
  Must(OnGpu(100, /*non_blocking=*/true).UseOn(trainer.handle()));
  trainer.SetCapturing(false);
  EXPECT_EQ(GetCounts().calls_unsafe_in_capture, unsafe);
  while (later.size() < 100 && later.back().data(0) != memory) later.push_back(OnGpu(100));
  EXPECT_EQ(later.back().data(0), memory);
  trainer.Finish();
  EXPECT_EQ(trainer.value(), 7);
}

TEST(CudaBackEnd, ReleasingAUsedBatchWaitsForNothingAndItsBufferComesBack) {
  const TrainerStream trainer;
  const auto step = [&] {
    std::optional<Batch> batch = OnGpu(0);
    Must(batch->UseOn(trainer.handle()));
    trainer.QueueRead(*batch);
    const int64_t waits = GetCounts().waits;
    batch.reset();
    ASSERT_EQ(GetCounts().waits, waits);
  };
  for (int i = 0; i < 5; ++i) step();
  const int64_t warm = GetCounts().device_allocations;
  for (int i = 0; i < 100; ++i) step();
  EXPECT_EQ(GetCounts().device_allocations, warm);
  trainer.Finish();
}

TEST(CudaBackEnd, ACastSeesWhatTheTrainersQueuedWorkWrites) {
  const TrainerStream trainer;
  const Batch batch = OnGpu(0);
  Must(batch.UseOn(trainer.handle()));
  trainer.value() = 42;
  trainer.QueueWrite(batch);
  EXPECT_EQ(Integers(Must(batch.To(Device())), "id")[0], 42);
}

TEST(CudaBackEnd, NoCallWouldBreakTheCaptureOfAGraph) {
  const int64_t before = GetCounts().calls_unsafe_in_capture;
  Must(OnGpu(0).To(Device()));
  Must(AllocateBuffer(1, {Must(Device::Parse("cuda:1"))}, Reuse::kNever));
  EXPECT_EQ(GetCounts().calls_unsafe_in_capture, before);
  cudaStreamSynchronize(nullptr);
  EXPECT_EQ(GetCounts().calls_unsafe_in_capture, before + 1);
}

TEST(CudaBackEnd, AQueueLosesNoFrameWhicheverAllocationIsTheFirstToFail) {
  server::Scheduler scheduler;
  server::Catalog catalog(scheduler, {int64_t{1} << 30});
  const auto table = Must(catalog.CreateTable(
      "t", Proto<v1::TableOptions>(
               "capacity: 99000 device: 'cuda' sampler: 'fifo' max_times_sampled: 1")));
  Must(table->Write({NumberedRows(0, {99'000})}));
  int64_t next = 0;
  // Each of another size, which the pools do not have.
  int64_t size = 300;
  for (const std::string call : {"cudaMalloc", "cudaHostAlloc"}) {
    for (int succeeding = 0; succeeding < 3; ++succeeding, size *= 2) {
      cuda_sim::Inject(fmt::format("{} {} {}", call, int{cudaErrorMemoryAllocation}, succeeding));
      const StatusOr<Batch> sample = server::TrySample(*table, size);
      cuda_sim::Inject("");
      // Without pinned memory, a sample is copied through pageable memory.
      if (succeeding == 0 && call == "cudaMalloc") {
        EXPECT_TRUE(Fails(sample, StatusCode::kResourceExhausted,
                          "of cuda:0 memory: the GPU is out of memory, with"));
      } else {
        EXPECT_EQ(Integers(Must(sample), "id"), Range(next, size));
        next += size;
      }
      EXPECT_EQ(table->size(), 99'000 - next);
    }
  }
  EXPECT_TRUE(FatalGpuError().ok());
}

TEST(CudaBackEnd, AKernelThatCannotBeLoadedRefusesItsTableOrAnAutoTablesFirstWrite) {
  server::Scheduler scheduler;
  server::Catalog catalog(scheduler, {int64_t{1} << 30});
  const auto on_gpu = Proto<v1::TableOptions>("capacity: 9 device: 'cuda'");
  const auto table =
      Must(catalog.CreateTable("auto", Proto<v1::TableOptions>("capacity: 9 device: 'auto'")));
  const server::Incoming row = {.frames = NumberedRows(0, {1}), .origin = FirstGpu()};
  cuda_sim::Inject("cudaLaunchKernel 2");
  EXPECT_TRUE(Fails(catalog.CreateTable("t", on_gpu), StatusCode::kResourceExhausted,
                    "kernel does not run on cuda:0"));
  EXPECT_TRUE(Fails(table->Write(row), StatusCode::kResourceExhausted, "nothing was written"));
  cuda_sim::Inject("");
  EXPECT_TRUE(catalog.CreateTable("t", on_gpu).ok());
  EXPECT_TRUE(table->Write(row).ok());
}

TEST(CudaBackEndDeathTest, AStickyErrorIsReportedAsFatal) {
  const auto fault = [] {
    OnFatalGpuError([] { std::_Exit(7); });
    cuda_sim::Inject("cudaMemcpyAsync 1");
    NumberedRows(0, {1}).To(Must(Device::Parse("cuda"))).IgnoreError();
    fmt::print(stderr, "a passing error is not fatal\n");
    cuda_sim::Inject("cudaMemcpyAsync 700");
    NumberedRows(0, {1}).To(Must(Device::Parse("cuda"))).IgnoreError();
  };
  EXPECT_EXIT(fault(), ::testing::ExitedWithCode(7), "a passing error is not fatal");
}

TEST(CudaSim, RefusesIpcThatCudaWould) {
  char* memory = nullptr;
  void* opened = nullptr;
  cudaEvent_t event = nullptr;
  cudaIpcMemHandle_t handle = {};
  cudaIpcEventHandle_t event_handle = {};
  cudaMalloc(reinterpret_cast<void**>(&memory), 2 << 20);
  EXPECT_EQ(cudaIpcGetMemHandle(&handle, memory + 64), cudaErrorInvalidValue);
  EXPECT_EQ(cudaIpcGetMemHandle(&handle, memory), cudaSuccess);
  EXPECT_EQ(cudaIpcOpenMemHandle(&opened, handle, cudaIpcMemLazyEnablePeerAccess),
            cudaErrorDeviceUninitialized);
  EXPECT_EQ(cudaEventCreateWithFlags(&event, cudaEventInterprocess), cudaErrorInvalidValue);
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  EXPECT_EQ(cudaIpcGetEventHandle(&event_handle, event), cudaErrorInvalidResourceHandle);
  cudaEventDestroy(event);
  cudaFree(memory);
  cudaGetLastError();
}

TEST(CudaBackEnd, MemoryIsOnTheGpuThatWasNamedWhicheverIsCurrent) {
  for (const int current : {1, 0}) {
    cudaSetDevice(current);
    for (const int named : {0, 1}) {
      const Batch batch =
          Must(NumberedRows(0, {8}).To(Must(Device::Parse(fmt::format("cuda:{}", named)))));
      EXPECT_EQ(cuda_sim::DeviceOf(batch.data(0)), named);
      EXPECT_EQ(Must(Device::Parse("cuda")).index(), current);
    }
  }
}

TEST(CudaBackEnd, BareCudaIsTheCurrentDeviceAndCostsNoAllocation) {
  const Batch batch = Must(NumberedRows(0, {8}).To(Must(Device::Parse("cuda:0"))));
  const cuda_sim::Counts before = GetCounts();
  for (int i = 0; i < 1000; ++i)
    ASSERT_EQ(Must(batch.To(Must(Device::Parse("cuda")))).data(0), batch.data(0));
  EXPECT_EQ(GetCounts().device_allocations, before.device_allocations);
  EXPECT_EQ(GetCounts().pinned_allocations, before.pinned_allocations);
  cudaSetDevice(1);
  EXPECT_EQ(Must(Device::Parse("cuda")).Name(), "cuda:1");
  cudaSetDevice(0);
}

TEST(CudaBackEnd, ATableWritesWithoutWaitingAndSamplesWithOneLaunchAndOneWait) {
  server::Scheduler scheduler;
  server::Catalog catalog(scheduler, {int64_t{8} << 30});
  const auto table =
      Must(catalog.CreateTable("t", Proto<v1::TableOptions>("capacity: 10 device: 'cuda:1'")));
  Must(table->Write({NumberedRows(0, {4})}));
  const cuda_sim::Counts before = GetCounts();
  Must(table->Write({NumberedRows(4, {4})}));
  EXPECT_EQ(GetCounts().waits, before.waits);
  EXPECT_TRUE(AreNumberedRows(server::SampleOf(*table, 16)));
  EXPECT_EQ(GetCounts().waits, before.waits + 1);
  EXPECT_EQ(GetCounts().launches, before.launches + 1);
  EXPECT_EQ(GetCounts().pageable_copies, before.pageable_copies);
  EXPECT_EQ(Must(Device::Parse("cuda")).Name(), "cuda:0");
}

TEST(CudaBackEnd, ATableTooLargeForTheGpuIsRefusedWithItsSize) {
  server::Scheduler scheduler;
  server::Catalog catalog(scheduler, {int64_t{8} << 30});
  const auto table =
      Must(catalog.CreateTable("t", Proto<v1::TableOptions>("capacity: 100000000 device: 'cuda'")));
  EXPECT_TRUE(Fails(table->Write({NumberedRows(0, {1})}), StatusCode::kResourceExhausted,
                    "3.3 GiB of cuda:0"));
  EXPECT_EQ(table->size(), 0);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

}  // namespace
}  // namespace forebay
