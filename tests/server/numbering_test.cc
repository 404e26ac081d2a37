#include "server/numbering.h"

#include "forebay/v1/checkpoint.pb.h"
#include "server/receipts.h"
#include "tests/support/checkpoints.h"
#include "tests/support/table_rig.h"

namespace forebay::server {
namespace {

class NumberingTest : public ::testing::Test {
 protected:
  void Start(bool crashed) {
    numbering = {};
    if (writes > 0) Must(numbering.Resume(disk, crashed));
    Must(numbering.StoreWith([this](const v1::Reservations& reservations) {
      if (failure.ok()) disk = reservations;
      ++writes;
      return failure;
    }));
  }

  int64_t FirstKey(const std::string& name) {
    return Must(numbering.FloorsFor("table", name))[Numbering::kKey];
  }

  Numbering numbering;
  v1::Reservations disk;
  int writes = 0;
  Status failure;
};

TEST_F(NumberingTest, ANumberIsOnDiskBeforeItIsHandedOutAndABlockTakesOneWrite) {
  Start(false);
  for (int64_t version = 1; version < 5'000'000; version += 1000) {
    Must(numbering.Claim(Numbering::kVersion, version));
    ASSERT_GE(disk.ceilings(Numbering::kVersion), version);
  }
  EXPECT_LE(writes, 5);
  failure = absl::InternalError("the disk is gone");
  EXPECT_TRUE(Fails(numbering.Claim(Numbering::kVersion, 9'000'000), StatusCode::kInternal,
                    "cannot reserve ids"));
  EXPECT_FALSE(numbering.Claim(Numbering::kVersion, 9'000'000).ok());
}

TEST_F(NumberingTest, OnlyANameFromBeforeACrashBeginsAboveZero) {
  Start(false);
  EXPECT_EQ(FirstKey("old"), 0);
  Start(false);
  EXPECT_EQ(FirstKey("old"), 0);
  const int64_t used = Must(numbering.TakeKeys()).end;
  Start(true);
  EXPECT_GE(FirstKey("old"), used);
  EXPECT_EQ(FirstKey("new"), 0);
  Start(false);
  EXPECT_GE(FirstKey("old"), used);
  EXPECT_EQ(FirstKey("new"), 0);
}

TEST_F(NumberingTest, NoTwoRangesOfKeysMeetWhateverStopsTheDaemon) {
  Start(false);
  int64_t used = 0;
  for (const bool crashed : {false, true, true, false, false}) {
    const KeyRange range = Must(numbering.TakeKeys());
    EXPECT_GE(range.first, std::exchange(used, range.end));
    const std::string history = numbering.History();
    Start(crashed);
    EXPECT_EQ(numbering.History() != history, crashed);
  }
  failure = absl::InternalError("the disk is gone");
  EXPECT_TRUE(Fails(numbering.TakeKeys(), StatusCode::kInternal, "cannot reserve ids"));
}

TEST_F(NumberingTest, NamesTooManyToRememberAllCountAsOld) {
  Start(false);
  for (int name = 0; name < 4100; ++name) FirstKey(std::to_string(name));
  EXPECT_LT(disk.ByteSizeLong(), 40'000);
  Start(true);
  EXPECT_GT(FirstKey("4099"), 0);
}

class ReceiptsTest : public TableTest {
 protected:
  static v1::RequestId Id(const std::string& sender, int number) {
    return Proto<v1::RequestId>(fmt::format("sender: '{}' number: {}", sender, number));
  }
};

TEST_F(ReceiptsTest, TheLastAnswerIsRepeatedAlsoAfterARestore) {
  catalog.receipts().Keep(Id("a", 2), Proto<v1::FrameCount>("count: 7"));
  catalog.receipts().KeepSample(Id("b", 1), NumberedRows(0, {3}));
  catalog.receipts().Keep(Id("", 2), Proto<v1::FrameCount>("count: 8"));
  RestoreInto(catalog, CheckpointOf(catalog));
  const Receipts& receipts = catalog.receipts();
  v1::FrameCount answer;
  EXPECT_FALSE(Must(receipts.Repeat(Id("a", 3), answer)));
  EXPECT_FALSE(Must(receipts.Repeat(Id("", 2), answer)));
  EXPECT_TRUE(Must(receipts.Repeat(Id("a", 2), answer)));
  EXPECT_EQ(answer.count(), 7);
  EXPECT_TRUE(Fails(receipts.Repeat(Id("a", 1), answer), StatusCode::kFailedPrecondition,
                    "nothing was done"));
  EXPECT_EQ(Fingerprint(Must(receipts.RepeatSample(Id("b", 1))).value()),
            Fingerprint(NumberedRows(0, {3})));
  EXPECT_TRUE(IsInvalid(receipts.RepeatSample(Id("a", 2)), "for another request"));
}

TEST_F(ReceiptsTest, TheOldestAreForgottenPastTheirBounds) {
  Receipts& receipts = catalog.receipts();
  v1::FrameCount answer;
  for (int sender = 0; sender <= 16384; ++sender)
    receipts.Keep(Id(std::to_string(sender), 1), answer);
  EXPECT_FALSE(Must(receipts.Repeat(Id("0", 1), answer)));
  EXPECT_TRUE(Must(receipts.Repeat(Id("1", 1), answer)));
  const Batch large =
      Must(Batch::Allocate(Must(Schema::Create({{"x", DType::kUint8}})), {100 << 20}));
  for (const char* sender : {"a", "b", "c"}) receipts.KeepSample(Id(sender, 1), large);
  EXPECT_FALSE(Must(receipts.RepeatSample(Id("a", 1))));
  EXPECT_TRUE(Must(receipts.RepeatSample(Id("b", 1))));
  EXPECT_TRUE(Must(receipts.Repeat(Id("9", 1), answer)));
}

TEST(CatalogLimits, ARefusalGivesTheValueAndTheLimit) {
  Scheduler scheduler;
  Catalog catalog(scheduler, {.memory = 1000, .tables = 1, .collectors = 1});
  const auto table = Proto<v1::TableOptions>("capacity: 1");
  const auto options = Proto<v1::CollectorOptions>("num_workers: 1 frames_per_batch: 1");
  for (int i = 0; i < 2; ++i) Must(catalog.CreateTable("a", table));
  const auto collector = Must(catalog.CreateCollector("a", options));
  EXPECT_TRUE(Fails(catalog.CreateTable("b", table), StatusCode::kResourceExhausted,
                    "2 tables, and max_tables is 1"));
  EXPECT_TRUE(Fails(catalog.CreateCollector("b", options), StatusCode::kResourceExhausted,
                    "2 collectors, and max_collectors is 1"));
  EXPECT_TRUE(Fails(WithinBudget(NumberedRows(0, {100}), catalog.budget()),
                    StatusCode::kResourceExhausted, "memory_limit allows 1000 more"));
  std::map<std::string, double> params;
  for (int i = 0; i <= 4096; ++i) params[std::to_string(i)] = 0;
  EXPECT_TRUE(Fails(collector->Publish(nullptr, params), StatusCode::kResourceExhausted,
                    "4097 params, and the most is 4096"));
  EXPECT_EQ(Must(collector->Publish(nullptr, {})), 1);
}

}  // namespace
}  // namespace forebay::server
