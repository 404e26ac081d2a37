#include "tests/support/collector_rig.h"
#include "tests/support/fake_call.h"
#include "tests/support/table_rig.h"

namespace forebay::server {
namespace {

class Prefetching : public ::testing::Test {
 protected:
  void Open(const std::string& options, int64_t frames, const std::string& more = "") {
    table = &rig.AddTable("t", "seed: 1 " + options);
    Write(frames);
    stream.emplace(rig.catalog, "sample { table: 't' batch_size: 8 } " + more);
  }
  void Write(int64_t frames) {
    Extend(*table, NumberedRows(table->inserted(), {frames}));
    rig.scheduler.RunDue();
  }
  Ints NextIds() { return Integers(stream->Take().value().batch, "id"); }
  void Train(int steps, double seconds, bool waited = false) {
    for (int step = 0; step < steps; ++step) {
      ASSERT_TRUE(stream->Take(waited));
      rig.Pass(seconds);
    }
  }

  Rig rig;
  Table* table = nullptr;
  std::optional<FakeStream> stream;
};

TEST_F(Prefetching, TheDepthFollowsTheTrainersPace) {
  Open("capacity: 100", 100);
  EXPECT_EQ(stream->ahead(), 2);
  Train(20, 0.05);
  EXPECT_EQ(stream->ahead(), 2);
  Train(700, 0.00001);
  EXPECT_EQ(stream->ahead(), 512);
  Train(600, 0.05);
  EXPECT_EQ(stream->ahead(), 2);
}

TEST_F(Prefetching, ATrainerThatWaitsForASlowNetworkGetsMore) {
  Open("capacity: 100", 100);
  Train(40, 0.05, /*waited=*/true);
  EXPECT_GE(stream->ahead(), 32);
}

TEST_F(Prefetching, BatchesAreDrawnAnewOnceAQuarterOfTheTableHasChanged) {
  Open("capacity: 100", 100, "prefetch: 4");
  Write(24);
  NextIds();
  EXPECT_EQ(table->totals().sampled, 5 * 8);
  // However often that happens, nothing is drawn until the trainer asks.
  for (int i = 0; i < 5; ++i) Write(100);
  EXPECT_EQ(table->totals().sampled, 5 * 8);
  EXPECT_THAT(NextIds(), Each(::testing::Ge(524)));
  v1::TableStatus status;
  table->Describe(status);
  EXPECT_EQ(status.refunded(), 4 * 8);
}

TEST_F(Prefetching, AnotherClientsClearMakesThemStale) {
  Open("capacity: 100", 100);
  table->Clear();
  Write(1);
  EXPECT_THAT(NextIds(), Each(100));
}

TEST_F(Prefetching, NewFramesAloneTakeNoneOutOfAPass) {
  Open("capacity: 100 sampler: 'without_replacement'", 16);
  Write(16);
  Ints ids;
  for (int i = 0; i < 4; ++i) {
    for (const int64_t id : NextIds()) ids.push_back(id);
  }
  EXPECT_THAT(ids, ::testing::UnorderedElementsAreArray(Range(0, 32)));
}

TEST_F(Prefetching, NeitherDoesTheDeletionOfMuchOfTheTable) {
  Open("capacity: 100 sampler: 'without_replacement'", 32, "prefetch: 4");
  Ints ids = NextIds();
  Ints keys;
  for (Slot slot = 0; slot < 16; ++slot) keys.push_back(table->contents()->keys().KeyOf(slot));
  table->Delete(keys);
  rig.scheduler.RunDue();
  for (int i = 0; i < 3; ++i) {
    for (const int64_t id : NextIds()) ids.push_back(id);
  }
  EXPECT_THAT(ids, ::testing::UnorderedElementsAreArray(Range(0, 32)));
}

TEST_F(Prefetching, AProbeDoesNotWaitBehindItsOwnStream) {
  Open("capacity: 100 sampler: 'fifo' max_times_sampled: 1", 1, "prefetch: 2");
  // The stream is in line, and has yet to hear of these frames.
  Extend(*table, NumberedRows(1, {7}));
  const FakeCall<v1::Batch> probe(
      rig.catalog, "Sample",
      Proto<v1::SampleRequest>("table: 't' batch_size: 8 probe: true timeout: 0"));
  EXPECT_EQ(probe.status(), OkStatus());
  EXPECT_EQ(NextIds(), Range(0, 8));
}

TEST_F(Prefetching, AQueuesBatchesAreNeverStale) {
  Open("capacity: 1000 sampler: 'fifo' max_times_sampled: 1", 16, "prefetch: 2");
  Write(500);
  EXPECT_EQ(NextIds(), Range(0, 8));
}

TEST_F(Prefetching, AStreamEndsOnlyWhenItsBatchesAreUsedSoThatADiscardCostsNone) {
  Open("capacity: 100 samples_per_insert: 1 tolerance: 0", 24, "prefetch: 8");
  rig.Start("mode: 'async' tables: 't'");
  Must(rig.catalog.DeleteCollector("train"));
  rig.scheduler.RunDue();
  stream->Discard();
  Train(3, 0);
  EXPECT_TRUE(stream->ended());
}

}  // namespace
}  // namespace forebay::server
