#include "core/data/batch_ops.h"
#include "core/util/random.h"
#include "tests/support/checkpoints.h"
#include "tests/support/collector_rig.h"
#include "tests/support/stacked_envs.h"
#include "tests/support/table_rig.h"

namespace forebay::server {
namespace {

StatusOr<bool> Reconfigure(Table& table, const std::string& changes) {
  const auto options = Proto<v1::TableOptions>(changes);
  return table.Configure(options, NamesOfSetOptions(options));
}

void Reconfigure(Rig& rig, const std::string& changes) {
  const auto options = Proto<v1::CollectorOptions>(changes);
  Must(rig.collector->Configure(options, NamesOfSetOptions(options)));
}

Ints KeysStoredIn(const Table& table) {
  const Keys& keys = table.contents()->keys();
  Ints stored;
  for (Slot slot = 0; slot < keys.slots_used(); ++slot) {
    if (keys.KeyOf(slot) >= 0) stored.push_back(keys.KeyOf(slot));
  }
  std::sort(stored.begin(), stored.end());
  return stored;
}

class ConfigureTable : public TableTest {};

// A frame's key is its number, and episodes have 100 steps, so its observation is its key too.
TEST_F(ConfigureTable, TheNewestStayWhateverTheSelectorsTheDeviceAndTheHistory) {
  Random random(1);
  for (const char* sampler : {"uniform", "prioritized", "without_replacement", "lifo"}) {
    for (const char* remover : {"fifo", "uniform", "min_heap"}) {
      for (const char* device : {"cpu", "cuda:1"}) {
        const std::string options = fmt::format(
            "capacity: 30 sampler: '{}' remover: '{}' device: '{}'", sampler, remover, device);
        SCOPED_TRACE(options);
        Table& table = Make(options);
        for (int64_t step = 0; step < 96; step += 8) {
          Extend(table, Steps(0, step, std::vector<float>(8, 1)));
          table.Delete(Ints{random.Below(step + 1)});
          Ints expected = KeysStoredIn(table);
          const int64_t capacity = 2 + random.Below(40);
          expected.erase(expected.begin(), expected.end() - std::min(capacity, table.size()));
          ASSERT_TRUE(Must(Reconfigure(table, fmt::format("capacity: {}", capacity))));
          ASSERT_EQ(KeysStoredIn(table), expected);

          const Batch sample = SampleOf(table, 40, "n_step: 3 gamma: 1");
          const Ints keys = Integers(sample, column::kKey);
          ASSERT_EQ(Integers(sample, column::kObservation), keys);
          for (size_t row = 0; const int64_t end : Integers(sample, column::kNextObservation)) {
            int64_t next = keys[row] + 1;
            while (next < keys[row] + 3 && std::ranges::binary_search(expected, next)) ++next;
            ASSERT_EQ(end, next) << keys[row];
            ++row;
          }
        }
      }
    }
  }
}

TEST_F(ConfigureTable, StacksStayExactThroughResizesAndACheckpoint) {
  for (const StackedEnvs::Kind kind : kStackKinds) {
    for (const char* device : {"cpu", "cuda"}) {
      catalog.Clear();
      const std::string name =
          Make(fmt::format("capacity: 60 frame_stack: 4 device: '{}'", device)).name();
      StackedEnvs envs(kind, 2, 4, 20);
      std::vector<Batch> written;
      for (const char* change : {"capacity: 200", "capacity: 25", "frame_capacity: 16",
                                 "capacity: 90", "frame_capacity: 400"}) {
        SCOPED_TRACE(change);
        for (const bool resizes : {false, true, false}) {
          Table& table = *Must(catalog.FindTable(name));
          if (resizes) {
            ASSERT_TRUE(Must(Reconfigure(table, change)));
          } else {
            const Batch steps = envs.Step(13);
            Extend(table, written.emplace_back(steps.Rows(0, steps.rows())));
          }
          const Batch all = Must(Concatenate(written));
          ASSERT_EQ(KeysStoredIn(table).back(), all.rows() - 1);
          const Batch sample = SampleOf(table, 200, "columns: 'observation'");
          const Batch expected = Must(GatherRows(all, Integers(sample, column::kKey), {200}));
          ASSERT_EQ(Integers(sample, column::kObservation),
                    Integers(expected, column::kObservation));
          if (resizes) RestoreInto(catalog, CheckpointOf(catalog));
        }
      }
    }
  }
}

TEST_F(ConfigureTable, APassWithoutReplacementAndTheDrawsThatAreLeftGoOn) {
  Table& table = Make("capacity: 10 sampler: 'without_replacement' max_times_sampled: 2");
  Extend(table, NumberedRows(0, {10}));
  std::set<Ints> seen = Distinct(SampleOf(table, 4), "id");
  Must(Reconfigure(table, "capacity: 50"));
  seen.merge(Distinct(SampleOf(table, 6), "id"));
  EXPECT_EQ(seen.size(), 10);
  EXPECT_EQ(table.contents()->draws_left(), 10);
}

TEST_F(ConfigureTable, ANewCapacityWaitsForACheckpointAndOtherChangesDoNot) {
  Table& table = Make("capacity: 10");
  Extend(table, NumberedRows(0, {10}));
  bool asked = false;
  CheckpointOf(catalog, [&] {
    if (std::exchange(asked, true)) return;
    EXPECT_FALSE(Must(Reconfigure(table, "capacity: 5")));
    EXPECT_TRUE(Must(Reconfigure(table, "min_size: 5")));
  });
  EXPECT_EQ(table.size(), 10);
  EXPECT_TRUE(Must(Reconfigure(table, "capacity: 5")));
  EXPECT_EQ(table.size(), 5);
}

TEST_F(ConfigureTable, DefaultsFollowAndAChosenFrameCapacityScales) {
  Table& plain = Make("capacity: 1000 frame_stack: 2 samples_per_insert: 1");
  Must(Reconfigure(plain, "capacity: 4000 samples_per_insert: 2"));
  EXPECT_EQ(plain.options().frame_capacity(), 4200);
  EXPECT_EQ(plain.rate_limit()->tolerance, 2000);
  Table& chosen = Make("capacity: 1000 frame_stack: 2 frame_capacity: 3000");
  Must(Reconfigure(chosen, "capacity: 4000"));
  EXPECT_EQ(chosen.options().frame_capacity(), 12000);
}

TEST(ConfigureCollector, AQueueKeepsRoomForAWorkersStep) {
  Rig rig;
  Table& queue = rig.AddTable("queue", "capacity: 10 remover: 'none'");
  rig.Start("mode: 'async' tables: 'queue'");
  rig.AddWorker(4);
  EXPECT_TRUE(Fails(Reconfigure(queue, "capacity: 3"), StatusCode::kFailedPrecondition, "4 envs"));
  EXPECT_TRUE(Must(Reconfigure(queue, "capacity: 4")));
}

TEST(ConfigureCollector, ANewStallTimeoutReachesAWorkerThatOwesFrames) {
  Rig rig;
  rig.Start("mode: 'async' frames_per_batch: 4");
  rig.AddWorker();
  Reconfigure(rig, "stall_timeout: 2");
  rig.Pass(3);
  EXPECT_THAT(rig.States(), ElementsAre("stalled"));
}

TEST(ConfigureCollector, PreemptionBeginsWithTheNextRoundAndOutlastsARestart) {
  Rig rig;
  rig.Start("num_workers: 2 frames_per_batch: 8");
  rig.AddWorkers(2);
  EXPECT_FALSE(rig.Next());
  Reconfigure(rig, "preemptive_threshold: 0.5 preemption_grace: 0");
  rig.workers[0].Step(4);
  EXPECT_FALSE(rig.Next());
  rig.workers[1].Step(4);
  EXPECT_EQ(RealFrames(rig.Next().value()), 8);
  EXPECT_FALSE(rig.Next());
  rig.workers[0].Step(4);
  EXPECT_EQ(RealFrames(rig.Next().value()), 4);
  rig.Restart();
  EXPECT_EQ(rig.collector->options().preemptive_threshold(), 0.5);
}

}  // namespace
}  // namespace forebay::server
