#include <set>

#include "server/replay/index/ingest.h"
#include "tests/support/collector_rig.h"
#include "tests/support/table_rig.h"

namespace forebay::server {
namespace {

std::set<int64_t> HeldIds(Table& table) {
  const Ints ids = Integers(SampleOf(table, 1000), "id");
  return {ids.begin(), ids.end()};
}

TEST(Table, HoldsTheNewestRowsOfAWriteLargerThanItself) {
  Rig rig;
  Table& table = rig.AddTable("t", "capacity: 5 seed: 1");
  EXPECT_EQ(Must(table.Write({NumberedRows(0, {13})})), 0);
  EXPECT_THAT(HeldIds(table), ElementsAre(8, 9, 10, 11, 12));
  EXPECT_EQ(Must(table.Write({NumberedRows(13, {3})})), 13);
  EXPECT_THAT(HeldIds(table), ElementsAre(11, 12, 13, 14, 15));
}

TEST(Table, RefusesAWriteOverItsMemoryLimitAndGivesMemoryBack) {
  Rig rig;
  Must(rig.AddTable("a", "capacity: 8000000").Write({NumberedRows(0, {1})}));
  Table& second = rig.AddTable("b", "capacity: 8000000");
  EXPECT_TRUE(Fails(second.Write({NumberedRows(0, {1})}), StatusCode::kResourceExhausted,
                    "needs 633554507 bytes (604.2 MiB), and memory_limit allows 440187317 more"));
  Must(rig.catalog.DeleteTable("a"));
  EXPECT_TRUE(second.Write({NumberedRows(0, {1})}).ok());
}

TEST(Table, CountsTheTimeThatAnyoneWaited) {
  Rig rig;
  Table& table = rig.AddTable("t", "capacity: 5");
  {
    const WaitCounter::Waiter first(table.admission().samplers());
    rig.Pass(2);
    const WaitCounter::Waiter second(table.admission().samplers());
    rig.Pass(1);
  }
  rig.Pass(5);
  EXPECT_DOUBLE_EQ(table.admission().samplers().seconds(), 3);
}

TEST(RateLimiter, FollowsItsFormula) {
  RateLimiter limiter(10, RateLimit{2, 8});
  limiter.CountInserted(9);
  EXPECT_EQ(limiter.AdmittedSamples(9, 1, 100), 0);
  limiter.CountInserted(5);
  EXPECT_TRUE(limiter.AdmitsWrite(14));
  limiter.CountInserted(1);
  EXPECT_FALSE(limiter.AdmitsWrite(15));
  // From d = 10, samples of 6 are admitted at 10, 4, -2 and -8.
  EXPECT_EQ(limiter.AdmittedSamples(15, 6, 100), 4);
  limiter.CountSampled(24);
  EXPECT_EQ(limiter.AdmittedSamples(15, 6, 100), 0);
  limiter.CountSampled(-6);
  EXPECT_EQ(limiter.AdmittedSamples(15, 6, 100), 1);
}

TEST(RateLimiter, NeverHoldsBothSidesWhateverTheSizesAndChanges) {
  Random random(5);
  RateLimiter limiter(50, RateLimit{0.3, 0});
  for (int64_t i = 0, size = 0; i < 10'000; ++i) {
    if (i % 500 == 499) {
      limiter.SetLimit(RateLimit{random.Uniform(0.01, 50), random.Uniform(0, 5)},
                       1 + random.Below(2 * size));
    }
    const int64_t frames = 1 + random.Below(200);
    const bool may_sample = limiter.AdmittedSamples(size, frames, 1) == 1;
    ASSERT_TRUE(may_sample || limiter.AdmitsWrite(size));
    if (may_sample && (!limiter.AdmitsWrite(size) || random.Below(2) == 0)) {
      limiter.CountSampled(frames);
    } else {
      limiter.CountInserted(frames);
      size += frames;
    }
  }
}

TEST(RateLimiter, ANewLimitOwesNothingForThePast) {
  RateLimiter limiter(1, std::nullopt);
  limiter.CountInserted(1'000'000);
  limiter.SetLimit(RateLimit{4, 10}, 1);
  EXPECT_TRUE(limiter.AdmitsWrite(1'000'000));
  limiter.CountInserted(2);
  limiter.SetLimit(RateLimit{100, 10}, 1);
  EXPECT_DOUBLE_EQ(limiter.Balance(), 8);
  limiter.CountSampled(500);
  limiter.SetLimit(RateLimit{100, 10}, 1'000'003);
  limiter.CountInserted(1);
  EXPECT_DOUBLE_EQ(limiter.Balance(), 0);
}

TEST(Ingest, DropsPaddingAndTheColumnsThatDescribeABatch) {
  const std::array mask = {true, false, true, true, true, false};
  const Batch extra =
      Must(Batch::FromArrays({2, 3}, {Array::Of(column::kMask, mask), Array::Of(column::kCut, mask),
                                      Array::Of(column::kKey, Range(0, 6))}));
  const Batch rows = Must(Ingest(Must(NumberedRows(0, {2, 3}).With(extra)))).frames;
  EXPECT_THAT(Integers(rows, "id"), ElementsAre(0, 2, 3, 4));
  EXPECT_EQ(rows.schema().size(), 3);
  EXPECT_TRUE(AreNumberedRows(rows));
}

TEST(Ingest, TakesBackTheEndsThatATensorDictPutsAtCuts) {
  const std::array ends = {true, true};
  const Batch rows =
      Must(Ingest(Must(Batch::FromArrays(
               {2}, {Array::Of(column::kCut, std::array{false, true}),
                     Array::Of(column::kTruncated, ends), Array::Of(column::kDone, ends)}))))
          .frames;
  EXPECT_THAT(Integers(rows, column::kTruncated), ElementsAre(1, 0));
  EXPECT_THAT(Integers(rows, column::kDone), ElementsAre(1, 0));
}

TEST(Ingest, GivesFixedColumnsTheirFormOrRefuses) {
  const auto stored = [](const Array& array) -> StatusOr<Batch> {
    FOREBAY_ASSIGN(const Incoming incoming, Ingest(Must(Batch::FromArrays({2}, {array}))));
    return incoming.frames;
  };
  EXPECT_EQ(Must(stored(Array::Of(column::kReward, Ints{0, 3}))).schema()[0].TypeText(),
            "float32[1]");
  EXPECT_THAT(Integers(Must(stored(Array::Of(column::kDone, Ints{0, 1}))), column::kDone),
              ElementsAre(0, 1));
  EXPECT_TRUE(IsInvalid(stored(Array::Of(column::kDone, std::array{0.0, 0.5})), "does not fit"));
  EXPECT_TRUE(
      IsInvalid(stored(Array::Of(column::kWorker, Ints{0, int64_t{1} << 40})), "does not fit"));
  EXPECT_TRUE(IsInvalid(stored(Array::Of(column::kReward, Range(0, 4), {2, 1})),
                        "is always float32[1] or one vector"));
  EXPECT_TRUE(IsInvalid(stored(Array::Of(column::kKey, Range(0, 2))), "no data"));
}

}  // namespace
}  // namespace forebay::server
