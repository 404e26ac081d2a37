#include <cmath>

#include "tests/support/table_rig.h"

namespace forebay::server {
namespace {

class Priorities : public TableTest {
 protected:
  static std::map<int64_t, double> ByKey(const Batch& sample, const char* name) {
    const std::vector<double> values = Reals(sample, name);
    std::map<int64_t, double> by_key;
    for (size_t i = 0; const int64_t key : Integers(sample, column::kKey))
      by_key[key] = values[i++];
    return by_key;
  }

  static int64_t Update(Table& table, const Ints& keys, const std::vector<double>& priorities) {
    return Must(table.UpdatePriorities(keys, priorities));
  }
};

TEST_F(Priorities, GiveTheirFrequenciesAndWeightsAndANewFrameTheLargest) {
  Table& table = Make("capacity: 10 sampler: 'prioritized' alpha: 0.5");
  Extend(table, NumberedRows(0, {4}));
  EXPECT_EQ(Update(table, Range(0, 4), {1, 4, 9, 16}), 4);
  const Batch sample = SampleOf(table, 20'000);
  EXPECT_TRUE(AreDrawnInProportion(Integers(sample, "id"), {0.1, 0.2, 0.3, 0.4}));
  for (int64_t key = 0; const double weight : {1.0, 0.7579, 0.6444, 0.5743}) {
    EXPECT_NEAR(ByKey(sample, column::kWeight)[key], weight, 1e-4);
    EXPECT_NEAR(ByKey(sample, column::kProbability)[key], 0.1 * static_cast<double>(key + 1), 1e-6);
    ++key;
  }
  Extend(table, NumberedRows(4, {1}));
  EXPECT_NEAR(ByKey(SampleOf(table, 100), column::kProbability)[4], 4.0 / 14, 1e-6);
}

TEST_F(Priorities, WeightsCanBeRelativeToTheBatch) {
  Table& table = Make("capacity: 10 sampler: 'prioritized' alpha: 1 eps: 0");
  Extend(table, NumberedRows(0, {3}), "", {1e-9, 2, 8});
  EXPECT_THAT(ByKey(SampleOf(table, 100, "beta: 0.5 normalize: 'batch'"), column::kWeight),
              ElementsAre(std::pair(1, 1.0), std::pair(2, 0.5)));
}

TEST_F(Priorities, AMassOfZeroIsNotDrawnAndSpoilsNoWeightUnlessAllHaveIt) {
  Table& table = Make("capacity: 10 sampler: 'prioritized' alpha: 1 eps: 0");
  Extend(table, NumberedRows(0, {3}), "", {0, 2, 8});
  EXPECT_THAT(ByKey(SampleOf(table, 100, "beta: 1"), column::kWeight),
              ElementsAre(std::pair(1, 1.0), std::pair(2, 0.25)));
  Update(table, {1, 2}, {0, 0});
  const Batch sample = SampleOf(table, 900);
  EXPECT_TRUE(AreDrawnInProportion(Integers(sample, "id"), {1, 1, 1}));
  EXPECT_THAT(Reals(sample, column::kWeight), Each(1));
}

TEST_F(Priorities, AnUpdateOfAnOverwrittenKeyTouchesNothing) {
  Table& table = Make("capacity: 2 sampler: 'prioritized'");
  Extend(table, NumberedRows(0, {2}));
  Extend(table, NumberedRows(2, {3}));
  EXPECT_EQ(Update(table, {0, 1, 2, -1, 5, INT64_MAX}, std::vector<double>(6, 1000)), 0);
  Extend(table, NumberedRows(5, {1}));
  EXPECT_THAT(Reals(SampleOf(table, 50), column::kProbability), Each(0.5));
  v1::TableStatus status;
  table.Describe(status);
  EXPECT_EQ(status.stale_priority_updates(), 5);
}

TEST_F(Priorities, OneBadValueRefusesTheWholeUpdateOrWrite) {
  Table& table = Make("capacity: 4 sampler: 'prioritized'");
  Extend(table, NumberedRows(0, {2}));
  for (const double bad : {-1e-9, std::nan(""), HUGE_VAL}) {
    const std::vector<double> priorities = {5, bad};
    EXPECT_TRUE(IsInvalid(table.UpdatePriorities(Ints{0, 1}, priorities), "position 1"));
    EXPECT_TRUE(IsInvalid(Ingest(NumberedRows(0, {2}), "", priorities), "position 1"));
    Table& fresh = Make("capacity: 4 remover: 'min_heap'");
    EXPECT_TRUE(IsInvalid(
        fresh.Write({Must(Batch::FromArrays({2}, {Array::Of(column::kPriority, priorities)}))}),
        "column \"priority\": the priority at position 1"));
    EXPECT_EQ(fresh.contents(), nullptr);
  }
  EXPECT_TRUE(
      IsInvalid(table.UpdatePriorities(Ints{0, 1}, std::array{5.0}), "2 keys and 1 priorities"));
  EXPECT_THAT(Reals(SampleOf(table, 50), column::kProbability), Each(0.5));
}

TEST_F(Priorities, ComeFromTheWriterThenTheColumnAndSkipPadding) {
  Table& table = Make("capacity: 9 sampler: 'max_heap' max_times_sampled: 1");
  const auto frames = [](const std::array<float, 3>& priorities) {
    return Must(Batch::FromArrays({3}, {Array::Of(column::kPriority, priorities, {1}),
                                        Array::Of(column::kMask, std::array{true, false, true})}));
  };
  Extend(table, frames({2, NAN, 5}));
  Extend(table, frames({9, 9, 9}), "", {1, NAN, 4});
  Extend(table, frames({9, 9, 9}), "", {6, 3});
  EXPECT_THAT(Integers(SampleOf(table, 6), column::kKey), ElementsAre(4, 1, 3, 5, 0, 2));
}

TEST_F(Priorities, ALargeTableIsDrawnByMass) {
  Table& table = Make("capacity: 700 sampler: 'prioritized' alpha: 0.7 eps: 0.5");
  Random random(2);
  std::vector<double> priorities(1000), masses(1000);
  for (size_t i = 300; i < 1000; ++i)
    masses[i] = std::pow((priorities[i] = random.Uniform(0, 20)) + 0.5, 0.7);
  Extend(table, NumberedRows(0, {1000}), "", priorities);
  EXPECT_TRUE(
      AreDrawnInProportion(Integers(SampleOf(table, 100'000, "columns: 'id'"), "id"), masses));
}

TEST(SumTree, DoesNotDriftAndNeverFindsAnEmptySlot) {
  constexpr Slot kSlots = 1000;
  Arena arena;
  SumTree tree(kSlots, arena);
  Random random(4);
  const auto check = [&] {
    long double fresh = 0;
    for (Slot slot = 0; slot < kSlots; ++slot) fresh += tree.mass(slot);
    const double total = tree.Total();
    ASSERT_NEAR(total, static_cast<double>(fresh), 1e-14 * total);
    std::array targets = {0.0, total, std::nextafter(total, 0.0), 2 * total, total / 2};
    std::array<Slot, 5> found = {};
    tree.Find(targets, found);
    for (const Slot slot : found)
      ASSERT_TRUE(slot >= 0 && slot < kSlots && tree.mass(slot) > 0) << slot;
  };
  for (int i = 0; i < 1'000'000; ++i) {
    tree.Set(static_cast<Slot>(250 + random.Below(500)), random.Below(2) == 0 ? 1e-6 : 1e6);
    if (i % 997 == 0) check();
  }
  for (Slot slot = 250; slot < 750; ++slot) tree.Set(slot, 1e-6);
  check();
  EXPECT_NEAR(tree.Total(), 500e-6, 1e-18);
  EXPECT_EQ(tree.Smallest(), 1e-6);
}

}  // namespace
}  // namespace forebay::server
