// N-step returns, slices and whole episodes.

#include "core/data/batch_ops.h"
#include "tests/support/table_rig.h"

namespace forebay::server {
namespace {

using ::testing::DoubleNear;
using ::testing::Pointwise;

class StoredEpisodes : public TableTest {
 protected:
  // A table that gives each frame once, in the order of writing.
  Table& Queue() { return Make("capacity: 100 sampler: 'fifo' max_times_sampled: 1"); }

  static std::set<Ints> Slices(Table& table, const std::string& options) {
    return Distinct(SampleOf(table, 500, options), column::kObservation);
  }

  static Batch Anonymous(const Batch& batch) {
    return Without(batch, {column::kTrajId, column::kStep});
  }

  static Batch Lanes(const std::vector<Batch>& lanes) {
    return Anonymous(Must(Concatenate(lanes))).Reshaped({std::ssize(lanes), lanes[0].rows()});
  }

  static auto Near(const std::vector<double>& values) {
    return Pointwise(DoubleNear(1e-6), values);
  }
};

TEST_F(StoredEpisodes, AReturnStopsAtTheEndAndOnlyTerminationZeroesItsDiscount) {
  for (const Ending ending : {Ending::kTruncated, Ending::kTerminated}) {
    Table& table = Queue();
    Extend(table,
           Must(Concatenate(std::vector{Steps(1, 0, {1, 2}, ending), Steps(2, 0, {100, 100})})));
    const Batch first = SampleOf(table, 1, "n_step: 3 gamma: 0.5");
    EXPECT_THAT(Reals(first, column::kReward), ElementsAre(2));
    EXPECT_THAT(Reals(first, column::kDiscount),
                ElementsAre(ending == Ending::kTruncated ? 0.25 : 0));
    EXPECT_THAT(Integers(first, column::kSteps), ElementsAre(2));
    EXPECT_THAT(Integers(first, column::kObservation), ElementsAre(100));
    EXPECT_THAT(Integers(first, column::kNextObservation), ElementsAre(102));
    EXPECT_THAT(Integers(first, column::kDone), ElementsAre(1));
  }
}

TEST_F(StoredEpisodes, ReturnsShortenTowardsTermination) {
  Table& table = Queue();
  Extend(table, Episode(0, 5));
  const Batch all = SampleOf(table, 5, "n_step: 3 gamma: 0.9");
  EXPECT_THAT(Reals(all, column::kReward), Near({2.71, 2.71, 2.71, 1.9, 1}));
  EXPECT_THAT(Reals(all, column::kDiscount), Near({0.729, 0.729, 0, 0, 0}));
}

TEST_F(StoredEpisodes, ReturnsAreTheSameForAnEpisodeInPieces) {
  const Batch named = Steps(0, 0, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, Ending::kTruncated);
  for (const Batch& episode : {named, Without(named, {column::kStep}), Anonymous(named)}) {
    Table& whole = Queue();
    Table& pieces = Queue();
    Extend(whole, episode);
    Extend(pieces, episode.Rows(0, 4));
    Extend(pieces, episode.Rows(4, 1).Reshaped({}));
    Extend(pieces, episode.Rows(5, 5));
    const Batch expected = SampleOf(whole, 10, "n_step: 3 gamma: 0.9");
    EXPECT_THAT(Integers(expected, column::kSteps), ElementsAre(3, 3, 3, 3, 3, 3, 3, 3, 2, 1));
    EXPECT_TRUE(Fingerprint(SampleOf(pieces, 10, "n_step: 3 gamma: 0.9")) == Fingerprint(expected));
  }
}

TEST_F(StoredEpisodes, DoneWithoutTruncatedIsTerminationWhereNoColumnSaysSo) {
  Table& table = Queue();
  Extend(table, Without(Steps(0, 0, {1}, Ending::kTerminated), {column::kTerminated}));
  Extend(table, Without(Steps(1, 0, {1}, Ending::kTruncated), {column::kTerminated}));
  EXPECT_THAT(Reals(SampleOf(table, 2, "n_step: 2 gamma: 0.5"), column::kDiscount),
              ElementsAre(0, 0.5));
}

TEST_F(StoredEpisodes, SlicesCrossTheWriteCursorButNeverTheEvictedPart) {
  for (const bool indexed_first : {false, true}) {
    Table& table = Make("capacity: 10");
    Extend(table, Episode(0, 7));
    if (indexed_first) SampleOf(table, 1, "slice_len: 4");
    Extend(table, Episode(1, 7));
    EXPECT_THAT(Slices(table, "slice_len: 4"),
                ElementsAre(Range(100, 4), Range(101, 4), Range(102, 4), Range(103, 4)));
  }
}

TEST_F(StoredEpisodes, AHugePriorityOnALastStepStartsNoSlice) {
  Table& table = Make("capacity: 20 sampler: 'prioritized' alpha: 1 eps: 0");
  Extend(table, Episode(0, 2), "", {1, 1e30});
  Extend(table, Episode(1, 5), "", {1, 2, 3, 1, 1e30});
  Extend(table, Episode(2, 4), "", {4, 5, 1, 1e30});
  const Batch sample = SampleOf(table, 5000, "slice_len: 3");
  EXPECT_THAT(
      Distinct(sample, column::kObservation),
      ElementsAre(Range(100, 3), Range(101, 3), Range(102, 3), Range(200, 3), Range(201, 3)));
  EXPECT_TRUE(
      AreDrawnInProportion(Integers(sample, column::kKey), {0, 0, 1, 2, 3, 0, 0, 4, 5, 0, 0}));
}

TEST_F(StoredEpisodes, EveryValidStartIsEquallyLikelyWhateverItsEpisodesLength) {
  Table& table = Make("capacity: 40");
  Extend(table, Episode(0, 3));
  Extend(table, Episode(1, 30));
  std::vector<double> shares(33, 1);
  EXPECT_TRUE(AreDrawnInProportion(
      Integers(SampleOf(table, 9000, "slice_len: 3 pad: true"), column::kKey), shares));
  shares[1] = shares[2] = shares[31] = shares[32] = 0;
  EXPECT_TRUE(
      AreDrawnInProportion(Integers(SampleOf(table, 9000, "slice_len: 3"), column::kKey), shares));
  shares.assign(33, 0);
  shares[0] = shares[3] = 1;
  EXPECT_TRUE(
      AreDrawnInProportion(Integers(SampleOf(table, 900, "episodes: true"), column::kKey), shares));
}

TEST_F(StoredEpisodes, WritersThatAlternateAndShareAnIdAreKeptApart) {
  for (const bool named : {true, false}) {
    Table& table = Make("capacity: 100");
    for (int64_t step = 0; step < 6; step += 2) {
      for (const int64_t writer : {1, 2}) {
        const Batch id = Steps(0, step, {1, 1}).Select([](const Column& c) {
          return c.name == column::kTrajId;
        });
        const Batch piece = Steps(writer, step, {1, 1});
        Extend(table, named ? Must(Without(piece, {column::kTrajId}).With(id)) : Anonymous(piece),
               std::to_string(writer));
      }
    }
    EXPECT_THAT(Slices(table, "slice_len: 6"), ElementsAre(Range(100, 6), Range(200, 6)));
  }
}

TEST_F(StoredEpisodes, RowsWithoutIdsAreLinkedAlongTheirLastAxisAcrossCalls) {
  Table& table = Make("capacity: 100");
  Extend(table, Lanes({Steps(1, 0, {1, 1}), Steps(2, 0, {1, 1}, Ending::kTruncated)}), "envs");
  Extend(table, Lanes({Steps(1, 2, {1}), Steps(3, 0, {1})}), "envs");
  Extend(table, Lanes({Steps(1, 3, {1, 1}), Steps(3, 1, {1, 1})}), "envs");
  EXPECT_THAT(Slices(table, "slice_len: 3"),
              ElementsAre(Range(100, 3), Range(101, 3), Range(102, 3), Range(300, 3)));
  EXPECT_THAT(Slices(table, "episodes: true"), ElementsAre(Range(200, 2)));
}

TEST_F(StoredEpisodes, ACutOrAGapInTheStepsPartsThem) {
  Table& gap = Make("capacity: 100");
  Extend(gap, Steps(0, 0, {1, 1}));
  Extend(gap, Steps(0, 3, {1, 1}, Ending::kTerminated));
  Table& cut = Make("capacity: 100");
  const Batch flags =
      Must(Batch::FromArrays({2}, {Array::Of(column::kCut, std::array{false, true})}));
  Extend(cut, Must(Anonymous(Steps(0, 0, {1, 1})).With(flags)), "env");
  Extend(cut, Anonymous(Steps(0, 3, {1, 1}, Ending::kTerminated)), "env");
  for (Table* table : {&gap, &cut}) {
    EXPECT_THAT(Slices(*table, "slice_len: 2"), ElementsAre(Range(0, 2), Range(3, 2)));
    EXPECT_TRUE(Fails(TrySample(*table, 1, "slice_len: 3"), StatusCode::kDeadlineExceeded,
                      "no 3 of its 4 frames are consecutive"));
    EXPECT_TRUE(Fails(TrySample(*table, 1, "episodes: true"), StatusCode::kDeadlineExceeded,
                      "whole episode"));
  }
}

TEST_F(StoredEpisodes, ASampleThatIsWrittenBackIsNotMistakenForTime) {
  Table& source = Make("capacity: 100");
  Extend(source, Anonymous(Episode(0, 4)));
  Table& of_frames = Make("capacity: 1000");
  Extend(of_frames, SampleOf(source, 100));
  for (const char* options : {"slice_len: 2", "episodes: true"}) {
    EXPECT_TRUE(Fails(TrySample(of_frames, 1, options), StatusCode::kFailedPrecondition,
                      "count as separate draws"));
  }
  Table& of_slices = Make("capacity: 1000");
  for (int i = 0; i < 2; ++i) Extend(of_slices, SampleOf(source, 50, "slice_len: 2 pad: true"));
  EXPECT_THAT(Slices(of_slices, "slice_len: 2"),
              ElementsAre(Range(0, 2), Range(1, 2), Range(2, 2)));
  EXPECT_EQ(TrySample(of_slices, 1, "slice_len: 3").status().code(), StatusCode::kDeadlineExceeded);
}

TEST_F(StoredEpisodes, ASampleThatIsWrittenBackLeavesTheWritersOwnEpisodeAlone) {
  const Batch named = Episode(0, 4);
  for (const Batch& episode : {named, Anonymous(named)}) {
    Table& table = Make("capacity: 100 sampler: 'fifo'");
    Extend(table, episode.Rows(0, 2));
    Extend(table, SampleOf(table, 1));
    Extend(table, episode.Rows(2, 2));
    EXPECT_EQ(Integers(SampleOf(table, 1, "slice_len: 4"), column::kObservation), Range(0, 4));
  }
}

TEST_F(StoredEpisodes, LongSlicesSurviveALargeDeleteAndEndlessReturnsAreRefused) {
  Table& table = Make("capacity: 30000");
  Extend(table, Episode(0, 30'000));
  EXPECT_TRUE(Fails(TrySample(table, 10'000, "n_step: 1000000 gamma: 1"),
                    StatusCode::kResourceExhausted, "a smaller n_step"));
  SampleOf(table, 1, "slice_len: 10000 columns: 'sample'");
  Ints keys = Range(10'001, 19'999);
  std::reverse(keys.begin(), keys.end());
  EXPECT_EQ(table.Delete(keys), 19'999);
  EXPECT_THAT(Distinct(SampleOf(table, 20, "slice_len: 10000 columns: 'sample'"), column::kKey),
              ElementsAre(Ints{0}, Ints{1}));
}

TEST_F(StoredEpisodes, ThoseThatArriveInPiecesAreSampledWhole) {
  Table& table = Make("capacity: 100");
  const Batch all = Must(Concatenate(
      std::vector{Episode(1, 3), Episode(2, 7), Episode(3, 12), Steps(4, 0, {1, 1, 1})}));
  for (int64_t first = 0; first < 25; first += 5) Extend(table, all.Rows(first, 5));
  const Batch sample = SampleOf(table, 100, "episodes: true");
  const auto padded = [](Ints values) {
    values.resize(12);
    return values;
  };
  EXPECT_THAT(Distinct(sample, column::kObservation),
              ElementsAre(padded(Range(100, 3)), padded(Range(200, 7)), Range(300, 12)));
  EXPECT_THAT(Distinct(sample, column::kSampleMask),
              ElementsAre(padded(Ints(3, 1)), padded(Ints(7, 1)), Ints(12, 1)));
}

TEST_F(StoredEpisodes, TooManyForAMessageAreRefusedAndNeverCutShort) {
  Table& table = Make("capacity: 1000");
  Extend(table, Episode(0, 1000));
  EXPECT_TRUE(Fails(TrySample(table, 50'000, "episodes: true"), StatusCode::kResourceExhausted,
                    "use smaller batches"));
  EXPECT_THAT(SampleOf(table, 2, "episodes: true").shape(), ElementsAre(2, 1000));
}

TEST_F(StoredEpisodes, PaddingGoesOnTheRightAndMissingBurnInOnTheLeft) {
  Table& table = Make("capacity: 100");
  Extend(table, Episode(0, 1));
  Extend(table, Episode(1, 3));
  EXPECT_THAT(Slices(table, "slice_len: 2 burn_in: 1"),
              ElementsAre(Ints{0, 100, 101}, Range(100, 3)));
  EXPECT_THAT(
      Distinct(SampleOf(table, 200, "slice_len: 2 burn_in: 1 pad: true"), column::kSampleMask),
      ElementsAre(Ints{0, 1, 0}, Ints{0, 1, 1}, Ints{1, 1, 0}, Ints{1, 1, 1}));
}

TEST_F(StoredEpisodes, MoreLengthsThanIndexesAreAllServed) {
  Table& table = Make("capacity: 30");
  for (int64_t id = 0; id < 3; ++id) {
    Extend(table, Episode(id, 30));
    for (int64_t length = 30; length > 18; --length) {
      const std::set<Ints> slices = Slices(table, fmt::format("slice_len: {}", length));
      ASSERT_EQ(slices.size(), 31 - length);
      ASSERT_EQ(*slices.begin(), Range(100 * id, length));
    }
  }
}

TEST_F(StoredEpisodes, AnIndexHasEveryStartThoughTheTableChangedWhileItWasBuilt) {
  constexpr int64_t kEpisodes = 5000;
  Table& table = Make("capacity: 100000 sampler: 'without_replacement'");
  const auto write = [&](int64_t id, int64_t first_step) {
    Extend(table, Steps(id, first_step, std::vector<float>(10, 1)), "w");
  };
  // Each episode's halves lie in different pieces of the table.
  for (int64_t i = 0; i < 2 * kEpisodes; ++i) write(i % kEpisodes, i / kEpisodes * 10);
  const auto sampler = OpenSampler(table, 1, "slice_len: 3");
  Random random(1);
  int64_t pauses = 0;
  for (; !Must(sampler->Admitted()); ++pauses, scheduler.RunDue()) {
    ASSERT_TRUE(sampler->indexing());
    for (int64_t id = 100 * pauses; id < 100 * (pauses + 1); ++id) write(id, 20);
    for (int i = 0; i < 2000; ++i) table.Delete(Ints{static_cast<int64_t>(random.Below(100000))});
  }
  EXPECT_GE(pauses, 2);

  const Contents& contents = *table.contents();
  Ints starts;
  for (Slot slot = 0; slot < contents.keys().slots_used(); ++slot) {
    const Slot next = contents.keys().KeyOf(slot) >= 0 ? contents.links()[slot].After() : kNoSlot;
    if (next != kNoSlot && contents.links()[next].After() != kNoSlot)
      starts.push_back(contents.keys().KeyOf(slot));
  }
  Ints drawn = Integers(SampleOf(table, std::ssize(starts), "slice_len: 3"), column::kKey);
  std::ranges::sort(starts);
  std::ranges::sort(drawn);
  EXPECT_TRUE(drawn == starts);
}

TEST_F(StoredEpisodes, AnIndexThatIsDroppedHalfBuiltIsThenBuiltInOneGo) {
  Table& table = Make("capacity: 100000");
  Extend(table, NumberedSteps(0, 100000), "w");
  const auto sampler = OpenSampler(table, 1, "slice_len: 3");
  EXPECT_FALSE(Must(sampler->Admitted()));
  scheduler.RunDue();
  table.contents()->Reweigh();
  EXPECT_TRUE(Must(sampler->Admitted()));
}

TEST_F(StoredEpisodes, ThousandsCanBeOpenAtOnce) {
  Table& table = Make("capacity: 9000");
  const Batch step = Must(Batch::FromArrays(
      {3000, 1}, {Array::Of("env", Range(0, 3000)), Array::Of(column::kDone, Ints(3000))}));
  for (int i = 0; i < 3; ++i) Extend(table, step, "envs");
  const std::set<Ints> slices = Distinct(SampleOf(table, 60'000, "slice_len: 3"), "env");
  ASSERT_EQ(slices.size(), 3000);
  for (const Ints& slice : slices) ASSERT_EQ(slice, Ints(3, slice[0]));
}

TEST_F(StoredEpisodes, OpenOnesStayLinkedWhileAbandonedOnesAreForgotten) {
  Table& table = Make("capacity: 2000");
  const auto frames = [](const Ints& ids) {
    return Must(Batch::FromArrays({std::ssize(ids)}, {Array::Of(column::kTrajId, ids)}));
  };
  for (int64_t round = 0; round < 70; ++round) {
    Extend(table, frames({-1}), "envs");
    Extend(table, frames(Range(1000 * round, 999)), "envs");
    if (round > 0) {
      ASSERT_THAT(Integers(SampleOf(table, 1, "slice_len: 2"), column::kTrajId),
                  ElementsAre(-1, -1));
    }
  }
}

TEST_F(StoredEpisodes, ASampleHasTheColumnsThatItNames) {
  Table& table = Make("capacity: 10");
  Extend(table, Episode(0, 3));
  EXPECT_THAT(SampleOf(table, 2, "columns: ['collector', 'observation']").schema().Names(),
              ElementsAre(column::kStep, column::kTrajId, column::kObservation, column::kKey));
  EXPECT_THAT(SampleOf(table, 2, "n_step: 2 gamma: 1 columns: 'next/done'").schema().Names(),
              ElementsAre(column::kDiscount, column::kDone, column::kSteps, column::kKey));
  EXPECT_TRUE(IsInvalid(TrySample(table, 2, "columns: 'obs'"),
                        "no column \"obs\"; it has \"collector/step\""));
}

TEST_F(StoredEpisodes, ImpossibleRequestsAreRefusedAtOnce) {
  Table& table = Make("capacity: 10");
  Extend(table, NumberedRows(0, {3}));
  for (const auto& [options, cause] : std::vector<std::pair<std::string, std::string>>{
           {"n_step: 3", "together"},
           {"n_step: 0 gamma: 1", "n_step is 0"},
           {"n_step: 2 gamma: nan", "gamma is nan"},
           {"n_step: 2 gamma: 1", "needs the column \"next/reward\""},
           {"slice_len: 0", "slice_len is 0"},
           {"slice_len: 11", "capacity is 10"},
           {"slice_len: 2 burn_in: -1", "burn_in is -1"},
           {"slice_len: 2 episodes: true", "no slice_len"},
           {"pad: true", "pad needs slice_len"},
           {"beta: -1", "beta is -1"},
           {"normalize: 'max'", "normalize is \"max\""}}) {
    EXPECT_TRUE(IsInvalid(TrySample(table, 1, options), cause));
  }
  Table& of_returns = Make("capacity: 10");
  Table& source = Queue();
  Extend(source, Episode(0, 2));
  Extend(of_returns, SampleOf(source, 1, "n_step: 2 gamma: 1"));
  EXPECT_TRUE(
      IsInvalid(TrySample(of_returns, 1, "n_step: 2 gamma: 1"), "one of that name is stored"));
}

}  // namespace
}  // namespace forebay::server
