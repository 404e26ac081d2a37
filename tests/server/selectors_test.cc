// Samplers, removers, queues, and who waits for whom.

#include "tests/support/table_rig.h"

namespace forebay::server {
namespace {

using Selectors = TableTest;

constexpr char kQueueOfTen[] = "capacity: 10 sampler: 'fifo' remover: 'none' max_times_sampled: 1";

TEST_F(Selectors, UniformSamplingIgnoresTheHolesOfDeletes) {
  Table& table = Make("capacity: 60");
  Extend(table, NumberedRows(0, {50}));
  EXPECT_EQ(table.Delete(Range(10, 13)), 13);
  std::vector<double> shares(50, 1);
  std::fill_n(shares.begin() + 10, 13, 0);
  EXPECT_TRUE(AreDrawnInProportion(Integers(SampleOf(table, 37'000), "id"), shares));
}

TEST_F(Selectors, RandomRemoversEvictByTheirOwnOdds) {
  for (const bool by_mass : {false, true}) {
    Table& table = Make(
        fmt::format("capacity: 4 alpha: 1 remover: '{}'", by_mass ? "prioritized" : "uniform"));
    const std::vector<double> priorities = {1, 2, 3, 4, 5};
    Ints evicted;
    for (int round = 0; round < 2000; ++round) {
      const int64_t first = Extend(table, NumberedRows(0, {5}), "", priorities);
      for (int64_t i = 0; i < 5; ++i) {
        if (table.Delete(Ints{first + i}) == 0) evicted.push_back(i);
      }
    }
    EXPECT_EQ(evicted.size(), 2000);
    EXPECT_TRUE(AreDrawnInProportion(evicted, by_mass ? priorities : std::vector<double>(5, 1)));
  }
}

TEST_F(Selectors, WithoutReplacementShufflesEachPassAndRepeatsNothingInABatch) {
  Table& table = Make("capacity: 10 sampler: 'without_replacement'");
  Extend(table, NumberedRows(0, {10}));
  Ints drawn, firsts;
  for (int batch = 0; batch < 2500; ++batch) {
    const Ints ids = Integers(SampleOf(table, 4), "id");
    ASSERT_EQ(std::set(ids.begin(), ids.end()).size(), 4);
    drawn.insert(drawn.end(), ids.begin(), ids.end());
  }
  for (auto pass = drawn.begin(); pass != drawn.end(); pass += 10) {
    ASSERT_EQ(std::set(pass, pass + 10).size(), 10);
    firsts.push_back(*pass);
  }
  EXPECT_TRUE(AreDrawnInProportion(firsts, std::vector<double>(10, 1)));
  const Ints ids = Integers(SampleOf(table, 30), "id");
  EXPECT_EQ(std::count(ids.begin(), ids.end(), 7), 3);
}

TEST_F(Selectors, ASeedRepeatsTheDrawsHoweverTheyAreGrouped) {
  for (const char* sampler : {"uniform", "prioritized", "without_replacement"}) {
    const auto filled = [&](int seed) -> Table& {
      Table& table = Make(
          fmt::format("capacity: 20 remover: 'uniform' sampler: '{}' seed: {}", sampler, seed));
      Extend(table, NumberedRows(0, {50}));
      return table;
    };
    const auto together = OpenSampler(filled(5), 7);
    ASSERT_TRUE(Must(together->Admitted()));
    const std::vector<Sample> samples = Must(together->Draw(std::vector(6, 0.4)));
    ASSERT_EQ(samples.size(), 6);
    Table& same = filled(5);
    for (const Sample& sample : samples)
      EXPECT_TRUE(Fingerprint(SampleOf(same, 7)) == Fingerprint(sample.batch));
    EXPECT_FALSE(Fingerprint(SampleOf(filled(6), 7)) == Fingerprint(samples[0].batch));
  }
}

TEST_F(Selectors, AQueueTakesAWriteWholeAndSoMeetsASampleThatWaits) {
  Table& queue = Make(kQueueOfTen);
  Extend(queue, NumberedRows(0, {7}));
  EXPECT_TRUE(Fails(TrySample(queue, 8), StatusCode::kDeadlineExceeded,
                    "leaves 7 draws, and the sample needs 8"));
  ASSERT_TRUE(queue.admission().AdmitsWrite());
  Extend(queue, NumberedRows(7, {5}));
  EXPECT_FALSE(queue.admission().AdmitsWrite());
  EXPECT_THAT(MessageOf(queue.admission().WriteTimeout()), HasSubstr("holds 12 of 10 frames"));
  EXPECT_EQ(Integers(SampleOf(queue, 3), "id"), Range(0, 3));
  Extend(queue, NumberedRows(12, {10}));
  EXPECT_EQ(Integers(SampleOf(queue, 10), "id"), Range(3, 10));
  EXPECT_EQ(Integers(SampleOf(queue, 9), "id"), Range(13, 9));
}

TEST_F(Selectors, AQueueRefusesWhatItCouldNeverServe) {
  Table& queue = Make(kQueueOfTen);
  EXPECT_TRUE(IsInvalid(queue.Write({NumberedRows(0, {11})}), "the write has 11 frames"));
  EXPECT_TRUE(IsInvalid(TrySample(queue, 11), "up to 11 frames"));
  EXPECT_TRUE(IsInvalid(TrySample(queue, 1, "slice_len: 2"), "strict slices would leave frames"));
  EXPECT_TRUE(
      IsInvalid(TrySample(queue, 1, "episodes: true"), "whole episodes would leave frames"));
  EXPECT_TRUE(
      IsInvalid(TrySample(queue, 1, "slice_len: 2 pad: true burn_in: 1"), "would have left"));
  EXPECT_EQ(queue.contents(), nullptr);
}

TEST_F(Selectors, AQueueGivesPaddedSlicesThatDoNotOverlap) {
  Table& queue = Make(kQueueOfTen);
  Extend(queue, Episode(1, 4));
  Extend(queue, Episode(2, 4));
  EXPECT_THAT(Integers(SampleOf(queue, 3, "slice_len: 3 pad: true"), column::kObservation),
              ElementsAre(100, 101, 102, 103, 0, 0, 200, 201, 202));
  EXPECT_EQ(queue.size(), 1);
}

TEST_F(Selectors, AClearedTableUnderARateLimitLetsOneSideGoOn) {
  Table& table = Make("capacity: 100 min_size: 5 samples_per_insert: 1 tolerance: 2");
  Extend(table, NumberedRows(0, {50}));
  ASSERT_FALSE(table.admission().AdmitsWrite());
  EXPECT_EQ(table.Clear(), 50);
  ASSERT_TRUE(table.admission().AdmitsWrite());
  EXPECT_EQ(Extend(table, NumberedRows(50, {5})), 50);
  EXPECT_THAT(Integers(SampleOf(table, 20), "id"), Each(::testing::Ge(50)));
}

TEST_F(Selectors, ARateLimitHoldsNoSamplerWhileWritersWaitForRoom) {
  Table& table =
      Make("capacity: 20 remover: 'none' max_times_sampled: 8 samples_per_insert: 1 tolerance: 2");
  for (int turn = 0; turn < 200; ++turn) {
    if (!TrySample(table, 5).ok()) {
      ASSERT_TRUE(table.admission().AdmitsWrite());
      Extend(table, NumberedRows(0, {3}));
    }
  }
}

TEST_F(Selectors, ARateLimitHoldsNoWriterWhileASamplerWaitsForData) {
  for (const char* options : {"slice_len: 6", "episodes: true"}) {
    Table& table = Make("capacity: 100 samples_per_insert: 1 tolerance: 2");
    Extend(table, Steps(0, 0, {1, 1, 1, 1}));
    ASSERT_FALSE(table.admission().AdmitsWrite());
    const auto sampler = OpenSampler(table, 2, options);
    ASSERT_FALSE(Must(sampler->Admitted()));
    ASSERT_TRUE(table.admission().AdmitsWrite());
    Extend(table, Steps(0, 4, {1, 1}, Ending::kTerminated));
    EXPECT_FALSE(table.admission().AdmitsWrite());
    ASSERT_TRUE(Must(sampler->Admitted()));
    EXPECT_EQ(Must(sampler->Draw(std::array{0.4, 0.4})).size(), 1);
    EXPECT_TRUE(Fails(TrySample(table, 1), StatusCode::kDeadlineExceeded, "7 frames ahead"));
  }
}

}  // namespace
}  // namespace forebay::server
