// Linked once against the simulated CUDA runtime and once against the real one.

#include <csignal>
#include <thread>

#include "core/device/convert.h"
#include "tests/support/same_host.h"
#include "tests/support/stacked_envs.h"

namespace forebay {
namespace {

class SameHost : public SameHostTest {};

TEST_P(SameHost, EveryKindOfSampleHasTheBytesThatGrpcBringsFromAHostTable) {
  const Client remote = cluster.Connect(TransportChoice::kGrpc);
  const Batch frames = StackedEnvs(StackedEnvs::Kind::kPadsWithZeros, 2, 4, 5).Step(40);
  int tables = 0;
  for (const std::string options : {"", "sampler: 'prioritized'",
                                    "frame_stack: 4 transforms {dtype_cast {column: 'observation' "
                                    "dtype: 'float32' scale: 0.5}}"}) {
    for (const char* text :
         {"", "n_step: 3 gamma: 0.9", "slice_len: 3 burn_in: 1", "episodes: true"}) {
      SCOPED_TRACE(options + "; " + text);
      const std::string name = std::to_string(tables++);
      const Table near = AddThere("capacity: 100 seed: 5 " + options, "near " + name);
      const Table far = Must(remote.CreateTable(
          "far " + name, Proto<TableOptions>("capacity: 100 seed: 5 " + options)));
      Must(near.Extend(Must(frames.To(device))));
      Must(far.Extend(frames));
      const auto draw = Proto<DrawOptions>(text);
      for (const int64_t size : {1, 33}) {
        const Batch sample = Must(near.Sample(size, {draw, device.Name()}));
        EXPECT_EQ(sample.device(), device);
        ASSERT_TRUE(OnHost(sample) == Fingerprint(Must(far.Sample(size, {draw}))));
      }
      SampleStream samples = Must(near.Samples(7, {draw, device.Name(), 6}));
      for (int i = 0; i < 15; ++i) {
        const Batch sample = Must(samples.Next(kPatient)).value();
        ASSERT_TRUE(OnHost(sample) == Fingerprint(Must(far.Sample(7, {draw})))) << i;
        for (size_t c = 0; c < sample.schema().size(); ++c) {
          ASSERT_EQ(reinterpret_cast<uintptr_t>(sample.data(c)) % kAlignment, 0);
        }
      }
    }
  }
  ExpectOnly(Fastest());
  EXPECT_EQ(remote.transport().Batches(Transport::kGrpc), Sharing().grpc_batches());
  EXPECT_EQ(remote.transport().reason, "gRPC was asked for");
}

TEST_P(SameHost, ATableServesTheHostAndAHostTableServesTheDeviceThroughSharedMemory) {
  const Table there = AddThere("capacity: 50 seed: 1 sampler: 'prioritized'");
  const Table host = cluster.AddTable("capacity: 50 seed: 1 sampler: 'prioritized'", "host");
  for (const Table& table : {there, host}) Must(table.Extend(NumberedRows(0, {50})));
  const Batch to_device = Must(host.Sample(64, {.device = device.Name(), .non_blocking = true}));
  EXPECT_TRUE(OnHost(to_device) == Fingerprint(Must(there.Sample(64))));
  ExpectOnly(Transport::kSharedMemory);
}

TEST_P(SameHost, CollectorBatchesAreCastAndAreThoseThatGrpcBrings) {
  std::vector<std::string> batches[2];
  for (const bool shared : {true, false}) {
    const Client client =
        cluster.Connect(shared ? TransportChoice::kShared : TransportChoice::kGrpc);
    auto options = Proto<CollectorOptions>("num_workers: 1 frames_per_batch: 60");
    *options.add_transforms() = DTypeCast(column::kObservation, DType::kFloat64, DType::kFloat16);
    *options.add_transforms() = DeviceCast(device.Name());
    const Collector collector = Must(client.CreateCollector("train", options));
    cluster.Work(1, {"--env", "CartPole-v1", "--num-envs", "3", "--seed", "4"});
    for (int i = 0; i < 3; ++i) {
      const Batch batch = NextBatch(collector);
      EXPECT_EQ(batch.device(), device);
      const Batch on_host = Must(batch.To(Device()));
      for (const double value : Must(on_host.Values<double>(column::kNextObservation))) {
        ASSERT_EQ(convert::FromShortFloat(convert::ToShortFloat(value, 10), 10), value);
      }
      batches[shared ? 0 : 1].push_back(Fingerprint(on_host));
    }
    EXPECT_EQ(client.transport().Batches(shared ? Transport::kSharedMemory : Transport::kGrpc), 3);
    EXPECT_EQ(Must(collector.Next({"cpu:7", kPatient})).value().device().Name(), "cpu:7");
    Must(client.DeleteCollector("train"));
  }
  EXPECT_TRUE(batches[0] == batches[1]);
}

TEST_P(SameHost, HeldBatchesNeverChangeBlockNothingAndOutlastTheDaemon) {
  const Table table = AddThere("capacity: 500000 sampler: 'fifo' max_times_sampled: 1");
  Must(table.Extend(NumberedRows(0, {500'000})));
  std::vector<Batch> held;
  SampleStream samples = Must(table.Samples(2000, {.device = device.Name(), .prefetch = 3}));
  for (int i = 0; i < 250; ++i) {
    const Batch batch = Must(samples.Next(kPatient)).value();
    // With gaps between them, which are used again.
    if (i % 2 == 0) held.push_back(batch);
  }
  ExpectOnly(Fastest());
  EXPECT_LE(Sharing().bytes(), 3 << 20);
  const int64_t copied = cluster.client().transport().copied;
  EXPECT_TRUE(device.is_cuda() ? copied == 0 : copied > 100 && copied < 240) << copied;
  cluster.daemon().process().Signal(SIGKILL);
  cluster.AwaitExit();
  for (size_t i = 0; i < held.size(); ++i) {
    const Batch batch = Must(held[i].To(Device()));
    ASSERT_EQ(Integers(batch, "id"), Range(4000 * static_cast<int64_t>(i), 2000));
    ASSERT_TRUE(AreNumberedRows(batch));
  }
}

TEST_P(SameHost, ATrainerThatLetsGoIsNeverCopiedForAndLeavesNothingBehind) {
  AddThere("capacity: 1000");
  Batch kept;
  {
    const Client client = cluster.Connect(TransportChoice::kShared);
    const Table table = Must(client.GetTable("replay"));
    Must(table.Extend(NumberedRows(0, {1000})));
    SampleStream samples = Must(table.Samples(3000, {.device = device.Name()}));
    for (int i = 0; i < 150; ++i) kept = Must(samples.Next(kPatient)).value();
    for (int64_t size = 1000; size < 200'000; size += size / 2) {
      ASSERT_TRUE(
          AreNumberedRows(Must(Must(table.Sample(size, {.device = device.Name()})).To(Device()))));
    }
    EXPECT_EQ(client.transport().copied, 0);
    EXPECT_EQ(Sharing().leases(), 2);
    // Only the largest sample's ring stays.
    samples.Close();
    const int64_t largest = Must(table.Sample(200'000, {.device = device.Name()})).bytes();
    WaitUntil([&] { return Sharing().bytes() < (device.is_cuda() ? 1 : 3) * largest * 3 / 2; });
  }
  WaitUntil([&] { return Sharing().leases() == 0; });
  EXPECT_EQ(Sharing().bytes(), 0);
  EXPECT_TRUE(AreNumberedRows(Must(kept.To(Device()))));
}

TEST_P(SameHost, ACallThatIsGivenUpOnTakesItsLeaseWithIt) {
  const Table table = AddThere("capacity: 100");
  const auto waiting = [&] { return Must(table.GetStatus()).waiting_samplers() == 1; };
  EXPECT_TRUE(Fails(table.Sample(1, {.wait = {.interrupted = waiting}}), StatusCode::kCancelled,
                    "interrupted"));
  WaitUntil([&] { return Sharing().leases() == 0; });
  Must(table.Extend(NumberedRows(0, {100})));
  Must(table.Sample(1, {.device = device.Name()}));
  ExpectOnly(Fastest());
}

TEST_P(SameHost, ThreadsShareAClient) {
  const Table table = AddThere("capacity: 100");
  Must(table.Extend(NumberedRows(0, {100})));
  std::vector<std::jthread> threads;
  threads.reserve(6);
  for (int t = 0; t < 6; ++t) {
    threads.emplace_back([&, t] {
      for (int i = 0; i < 20; ++i) {
        const Batch sample =
            Must(Must(table.Sample(1 + 1500 * t, {.device = device.Name()})).To(Device()));
        EXPECT_TRUE(AreNumberedRows(sample));
        EXPECT_EQ(Integers(sample, "id"), NumbersOfKeys(Integers(sample, column::kKey)));
      }
    });
  }
  threads.clear();
  ExpectOnly(Fastest());
}

TEST_P(SameHost, TenThousandWarmRoundsAllocateNothingInEitherProcess) {
  const Table table = AddThere("capacity: 1000 sampler: 'prioritized'");
  const Batch rows = Must(NumberedRows(0, {16}).To(device));
  const auto rounds = [&](int count) {
    for (int i = 0; i < count; ++i) {
      Must(table.Extend(rows));
      Must(table.Sample(32, {.device = device.Name()}));
    }
  };
  const auto in_daemon = [&] {
    int64_t total = 0;
    for (const v1::ServerStatus status = Must(cluster.client().GetStatus());
         const auto& use : status.memory())
      total += use.allocations();
    return total;
  };
  rounds(100);
  const int64_t warm_daemon = in_daemon();
  const int64_t warm_client = Allocations();
  EXPECT_EQ(warm_daemon > 0, device.is_cuda());
  rounds(device.is_cuda() ? 10'000 : 100);
  EXPECT_EQ(in_daemon(), warm_daemon);
  EXPECT_EQ(Allocations(), warm_client);
  ExpectOnly(Fastest());
}

TEST_P(SameHost, AutoTakesTheDeviceOfTheFirstWriteOrOfItsDeviceCast) {
  const Table table = cluster.AddTable("capacity: 10 device: 'auto'");
  EXPECT_EQ(Must(table.GetStatus()).device(), "auto");
  Must(table.Extend(Must(NumberedRows(0, {5}).To(device))));
  Must(table.Extend(NumberedRows(5, {5})));
  EXPECT_EQ(Must(table.GetStatus()).device(), device.Name());
  EXPECT_TRUE(AreNumberedRows(Must(table.Sample(30))));

  auto options = Proto<TableOptions>("capacity: 10 device: 'auto'");
  *options.add_transforms() = DeviceCast("cpu:5", device.Name());
  *options.add_transforms() = DeviceCast(device.Name(), "cpu:6");
  const Table cast = Must(cluster.client().CreateTable("cast", options));
  Must(cast.Add(NumberedRows(0, {})));
  EXPECT_EQ(Must(cast.GetStatus()).device(), device.Name());
  EXPECT_EQ(Must(cast.Sample(1)).device(), device);
  EXPECT_EQ(Must(Must(cast.Samples(1)).Next(kPatient)).value().device(), device);
  EXPECT_EQ(Must(cast.Sample(1, {.device = "cpu"})).device(), Device());
}

TEST_P(SameHost, WorkersFramesCountAsComingFromAnOrigDevice) {
  const Table table = cluster.AddTable("capacity: 10 device: 'auto'");
  auto options = Proto<CollectorOptions>("mode: 'async' tables: 'replay' total_frames: 9");
  *options.add_transforms() = DeviceCast("cpu", device.Name());
  Must(cluster.client().CreateCollector("train", options));
  cluster.Work(1, {"--env", "CartPole-v1"});
  Must(table.Sample(1, {.wait = kPatient}));
  EXPECT_EQ(Must(table.GetStatus()).device(), device.Name());
}

TEST_P(SameHost, OptionsThatSpellOneDeviceDifferentlyAreTheSame) {
  const auto create = [&](const std::string& name) {
    const std::string cast =
        fmt::format(" transforms {{device_cast {{device: '{0}' orig_device: '{0}'}}}}", name);
    Status status =
        cluster.client().CreateTable("t", Proto<TableOptions>("capacity: 1" + cast)).status();
    const auto options = Proto<CollectorOptions>(
        fmt::format("num_workers: 1 frames_per_batch: 1 device: '{}'{}", name, cast));
    status.Update(cluster.client().CreateCollector("c", options).status());
    return status;
  };
  Must(create(GetParam()));
  EXPECT_TRUE(
      create(fmt::format("{}:0{}", device.is_cuda() ? "cuda" : "cpu", device.index())).ok());
  EXPECT_TRUE(Fails(create("cpu:9"), StatusCode::kAlreadyExists, "it exists with transforms"));
}

INSTANTIATE_TEST_SUITE_P(Transports, SameHost, kEveryDevice, DeviceTestName);

}  // namespace
}  // namespace forebay
