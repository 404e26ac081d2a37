// What only the simulator can show: that it is strict, and what the back end asks of CUDA.

#include "tests/support/cuda_sim/cuda_sim.h"

#include <cuda_runtime.h>

#include "server/catalog.h"
#include "tests/support/table_rig.h"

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
  server::Catalog catalog(scheduler, int64_t{8} << 30);
  const auto table =
      Must(catalog.CreateTable("t", Proto<v1::TableOptions>("capacity: 10 device: 'cuda:1'")));
  const cuda_sim::Counts before = GetCounts();
  Must(table->Write({NumberedRows(0, {4})}));
  EXPECT_EQ(GetCounts().waits, before.waits);
  EXPECT_TRUE(AreNumberedRows(server::SampleOf(*table, 16)));
  EXPECT_EQ(GetCounts().waits, before.waits + 1);
  EXPECT_EQ(GetCounts().launches, before.launches + 1);
  EXPECT_EQ(GetCounts().pageable_copies, before.pageable_copies);
  EXPECT_EQ(Must(Device::Parse("cuda")).Name(), "cuda:0");
}

TEST(CudaBackEnd, ATableTooLargeForTheGpuIsRefusedWithItsSize) {
  server::Scheduler scheduler;
  server::Catalog catalog(scheduler, int64_t{8} << 30);
  const auto table =
      Must(catalog.CreateTable("t", Proto<v1::TableOptions>("capacity: 100000000 device: 'cuda'")));
  EXPECT_TRUE(Fails(table->Write({NumberedRows(0, {1})}), StatusCode::kResourceExhausted,
                    "3.3 GiB of cuda:0"));
  EXPECT_EQ(table->size(), 0);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

}  // namespace
}  // namespace forebay
