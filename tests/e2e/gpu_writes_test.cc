// Writes of frames that are on a GPU. Linked once against the simulated CUDA runtime and once
// against the real one.

#include <array>

#include "core/data/batch_ops.h"
#include "core/device/stream.h"
#include "tests/support/same_host.h"
#include "tests/support/stacked_envs.h"

namespace forebay {
namespace {

constexpr int64_t kWritingEnvs = 3;

Batch WithoutIds(const Batch& frames) {
  return frames.Select([](const Column& c) { return !c.name.starts_with("collector/"); });
}

// A write of [steps, kWritingEnvs] host frames, which first moves them to a device.
using WayToWrite = std::function<void(const Table&, const Batch&, Device)>;

void WriteStepsWithMaskAndPriorities(const Table& table, const Batch& frames, Device from) {
  for (int64_t row = 0; row < frames.rows(); row += kWritingEnvs) {
    const Batch step = WithoutIds(frames).Rows(row, kWritingEnvs);
    const std::array<bool, kWritingEnvs> mask = {true, row % 4 != 3, true};
    const std::vector<float> narrow = {0.5, static_cast<float>(row), 2};
    const std::vector<double> wide(narrow.begin(), narrow.end());
    const auto there = [&](const Array& values) {
      return Must(Must(Batch::FromArrays({kWritingEnvs}, {values})).To(from));
    };
    Must(from.is_cuda() ? table.SendStep(Must(step.To(from)), {},
                                         {.gpu_priorities = there(Array::Of("p", narrow)),
                                          .gpu_mask = there(Array::Of("m", mask))})
                        : table.SendStep(step, mask, {.priorities = wide}));
  }
  Must(table.Flush(kPatient));
}

void WriteWithTimeLast(const Table& table, const Batch& frames, Device from) {
  const int64_t steps = frames.shape()[0];
  Ints plan;
  for (int64_t i = 0; i < frames.rows(); ++i) plan.push_back(i % steps * kWritingEnvs + i / steps);
  const Batch source = WithoutIds(frames);
  const Batch turned = Must(Batch::Allocate(source.shared_schema(), {kWritingEnvs, steps}));
  Must(Must(Stream::Create(Device()))->Gather(GatherColumns(source, turned), plan));
  Must(table.Extend(Must(turned.To(from)), {.writer = "envs"}));
}

void WritePadded(const Table& table, const Batch& frames, Device from) {
  Ints mask(frames.rows(), 1);
  mask[1] = mask.back() = 0;
  const Batch padding = Must(Batch::FromArrays(frames.shape(), {Array::Of(column::kMask, mask)}));
  Must(table.Extend(Must(Must(frames.With(padding)).To(from))));
}

// The observations are on the device and the next ones are not, so no GPU can hash both.
void WriteFromBothSides(const Table& table, const Batch& frames, Device from) {
  const auto is_there = [](const Column& c) { return !c.name.starts_with("next/"); };
  Must(from.is_cuda() ? table.Extend(frames.Select(std::not_fn(is_there)),
                                     {.gpu_columns = Must(frames.Select(is_there).To(from))})
                      : table.Extend(frames));
}

std::vector<std::pair<std::string, WayToWrite>> WaysToWrite() {
  return {{"by ids", [](const Table& table, const Batch& frames,
                        Device from) { Must(table.Extend(Must(frames.To(from)))); }},
          {"by observations",
           [](const Table& table, const Batch& frames, Device from) {
             Must(table.SendFrames(Must(WithoutIds(frames).To(from))));
           }},
          {"with a writer", WriteWithTimeLast},
          {"in steps", WriteStepsWithMaskAndPriorities},
          {"padded", WritePadded},
          {"from both sides", WriteFromBothSides}};
}

class GpuWrites : public SameHostTest {
 protected:
  // Feeds `table` from the device, and a new host table with the same options from the host.
  void ExpectWhatTheHostWrites(const Table& table, const std::string& options,
                               const WayToWrite& write) const {
    const Table twin = cluster.AddTable(options, "twin");
    StackedEnvs envs(StackedEnvs::Kind::kPadsWithNoise, kWritingEnvs, 4, 5);
    Random random(2);
    // The table wraps, and one write from the host must link with those around it.
    for (int round = 0; round < 5; ++round) {
      const Batch frames = WithEveryDType(envs.Step(6), random);
      write(table, frames, round == 3 ? Device() : device);
      write(twin, frames, Device());
    }
    for (const char* text : {"", "n_step: 9 gamma: 0.9", "slice_len: 4 pad: true"}) {
      const SampleOptions draw = {.draw = Proto<DrawOptions>(text), .wait = kPatient};
      EXPECT_TRUE(Fingerprint(Must(table.Sample(200, draw))) ==
                  Fingerprint(Must(twin.Sample(200, draw))))
          << text;
    }
    for (const Table& each : {table, twin}) Must(cluster.client().DeleteTable(each.name()));
  }
};

TEST_P(GpuWrites, StoreWhatHostWritesDoForEveryDTypeCastAndKind) {
  const std::vector<std::pair<std::string, bool>> stays_under = {
      {"", true},
      {"sampler: 'prioritized' remover: 'uniform'", true},
      {"transforms {dtype_cast {column: 'observation' dtype: 'float32' scale: 0.5}}", true},
      {"transforms {dtype_cast {column: 'int8' dtype: 'int64' orig_dtype: 'int16'}}", false},
      {"frame_stack: 4 frame_capacity: 400", false}};
  for (const auto& [more, stays] : stays_under) {
    for (const auto& [way, write] : WaysToWrite()) {
      SCOPED_TRACE(fmt::format("{}; {}", more, way));
      const std::string options = "capacity: 70 seed: 3 " + more;
      const int64_t before = Sharing().cuda_ipc_writes();
      ExpectWhatTheHostWrites(AddThere(options), options, write);
      EXPECT_EQ(Sharing().cuda_ipc_writes() - before, !stays || way == "from both sides" ? 0
                                                      : way == "in steps"                ? 24
                                                                                         : 4);
    }
  }
}

TEST_P(GpuWrites, GoThroughTheHostWhereTheyCannotStay) {
  const std::string options = "capacity: 70 seed: 3";
  const Client remote = cluster.Connect(TransportChoice::kGrpc);
  for (const auto& [way, write] : WaysToWrite()) {
    SCOPED_TRACE(way);
    ExpectWhatTheHostWrites(cluster.AddTable(options), options, write);
    AddThere(options);
    ExpectWhatTheHostWrites(Must(remote.GetTable("replay")), options, write);
    if (device.index() == 0) continue;
    ExpectWhatTheHostWrites(cluster.AddTable("device: 'cuda:0' " + options), options, write);
  }
  EXPECT_EQ(Sharing().cuda_ipc_writes(), 0);
}

// Nothing reads the table meanwhile, so the daemon's copies out of the ring may lag far behind.
TEST_P(GpuWrites, GoRoundTheirRingManyTimesAndLoseNothing) {
  const Table table = AddThere("capacity: 600000 sampler: 'fifo' max_times_sampled: 1");
  for (int64_t first = 0; first < 600'000; first += 10'000) {
    const Batch rows = Must(NumberedRows(first, {10'000}).To(device));
    Must(first < 300'000 ? table.Extend(rows).status() : table.SendFrames(rows));
  }
  Must(table.Flush(kPatient));
  EXPECT_EQ(Sharing().cuda_ipc_writes(), 60);
  const Batch all = Must(table.Sample(600'000));
  EXPECT_TRUE(Integers(all, "id") == Range(0, 600'000));
  EXPECT_TRUE(AreNumberedRows(all));
}

TEST_P(GpuWrites, ThatAreRefusedStoreNothingAndKeepNoRoom) {
  const Table table = AddThere("capacity: 100");
  const auto write = [&](const Array& flags, const Batch& rows) {
    return table.Extend(Must(Must(rows.With(Must(Batch::FromArrays({2}, {flags})))).To(device)));
  };
  const Ints flags = {0, 1}, no_flags = {0, 2};
  const Batch rows = NumberedRows(0, {2});
  Must(write(Array::Of(column::kDone, flags), rows));
  const int64_t ring_bytes = Sharing().bytes();
  for (int i = 0; i < 600; ++i) {
    ASSERT_TRUE(IsInvalid(write(Array::Of(column::kDone, no_flags), rows), "does not fit"));
    ASSERT_TRUE(IsInvalid(write(Array::Of("other", flags), rows), "nothing was written"));
  }
  Must(write(Array::Of(column::kDone, flags), rows));
  EXPECT_EQ(Must(table.Size()), 4);
  EXPECT_EQ(Sharing().cuda_ipc_writes(), 2);
  EXPECT_EQ(Sharing().bytes(), ring_bytes);
}

INSTANTIATE_TEST_SUITE_P(Transports, GpuWrites, ::testing::Values("cuda", "cuda:1"),
                         DeviceTestName);

}  // namespace
}  // namespace forebay
