#include "server/id_allocator.h"

#include "forebay/v1/checkpoint.pb.h"
#include "server/request_dedup_cache.h"
#include "tests/support/checkpoints.h"
#include "tests/support/table_rig.h"

namespace forebay::server {
namespace {

class IdAllocatorTest : public ::testing::Test {
 protected:
  void Start(bool crashed) {
    std::destroy_at(&id_allocator);
    std::construct_at(&id_allocator);
    if (writes > 0) Must(id_allocator.Resume(disk, crashed));
    Must(id_allocator.StoreWith([this](const v1::Reservations& reservations) {
      if (failure.ok()) disk = reservations;
      ++writes;
      return failure;
    }));
  }

  int64_t FirstKey(const std::string& name) {
    return Must(id_allocator.FloorsFor("table", name))[IdAllocator::kKey];
  }

  IdAllocator id_allocator;
  v1::Reservations disk;
  int writes = 0;
  Status failure;
};

TEST_F(IdAllocatorTest, ANumberIsOnDiskBeforeItIsHandedOutAndABlockTakesOneWrite) {
  Start(false);
  for (int64_t version = 1; version < 5'000'000; version += 1000) {
    Must(id_allocator.Claim(IdAllocator::kVersion, version));
    ASSERT_GE(disk.ceilings(IdAllocator::kVersion), version);
  }
  EXPECT_LE(writes, 5);
  failure = absl::InternalError("the disk is gone");
  EXPECT_TRUE(Fails(id_allocator.Claim(IdAllocator::kVersion, 9'000'000), StatusCode::kInternal,
                    "cannot reserve ids"));
  EXPECT_FALSE(id_allocator.Claim(IdAllocator::kVersion, 9'000'000).ok());
}

TEST_F(IdAllocatorTest, WithAThreadToReserveAheadNoClaimWritesToTheDisk) {
  std::vector<std::function<void()>> background;
  Must(id_allocator.StoreWith(
      [this](const v1::Reservations& reservations) {
        disk = reservations;
        ++writes;
        return OkStatus();
      },
      [&](std::function<void()> work) { background.push_back(std::move(work)); }));
  for (int64_t version = 1; version < 5'000'000; version += 1000) {
    const int before = writes;
    Must(id_allocator.Claim(IdAllocator::kVersion, version));
    ASSERT_EQ(writes, before);
    ASSERT_GE(disk.ceilings(IdAllocator::kVersion), version);
    for (const auto& work : std::exchange(background, {})) work();
  }
  EXPECT_GT(writes, 2);
}

TEST_F(IdAllocatorTest, OnlyANameFromBeforeACrashBeginsAboveZero) {
  Start(false);
  EXPECT_EQ(FirstKey("old"), 0);
  Start(false);
  EXPECT_EQ(FirstKey("old"), 0);
  const int64_t used = Must(id_allocator.TakeKeys()).end;
  Start(true);
  EXPECT_GE(FirstKey("old"), used);
  EXPECT_EQ(FirstKey("new"), 0);
  Start(false);
  EXPECT_GE(FirstKey("old"), used);
  EXPECT_EQ(FirstKey("new"), 0);
}

TEST_F(IdAllocatorTest, NoTwoRangesOfKeysMeetWhateverStopsTheDaemon) {
  Start(false);
  int64_t used = 0;
  for (const bool crashed : {false, true, true, false, false}) {
    const KeyRange range = Must(id_allocator.TakeKeys());
    EXPECT_GE(range.first, std::exchange(used, range.end));
    const std::string history = id_allocator.History();
    Start(crashed);
    EXPECT_EQ(id_allocator.History() != history, crashed);
  }
  failure = absl::InternalError("the disk is gone");
  EXPECT_TRUE(Fails(id_allocator.TakeKeys(), StatusCode::kInternal, "cannot reserve ids"));
}

TEST_F(IdAllocatorTest, NamesTooManyToRememberAllCountAsOld) {
  Start(false);
  for (int name = 0; name < 4100; ++name) FirstKey(std::to_string(name));
  EXPECT_LT(disk.ByteSizeLong(), 40'000);
  Start(true);
  EXPECT_GT(FirstKey("4099"), 0);
}

class RequestDedupCacheTest : public TableTest {
 protected:
  static v1::RequestId Id(const std::string& sender, int number) {
    return Proto<v1::RequestId>(fmt::format("sender: '{}' number: {}", sender, number));
  }
};

TEST_F(RequestDedupCacheTest, TheLastAnswerIsRepeatedAlsoAfterARestore) {
  catalog.dedup_cache().Keep(Id("a", 2), Proto<v1::FrameCount>("count: 7"));
  catalog.dedup_cache().KeepSample(Id("b", 1), NumberedRows(0, {3}));
  catalog.dedup_cache().Keep(Id("", 2), Proto<v1::FrameCount>("count: 8"));
  // The end of a request that was given up.
  catalog.dedup_cache().Keep(Id("a", 1), Proto<v1::FrameCount>("count: 6"));
  RestoreInto(catalog, CheckpointOf(catalog));
  const RequestDedupCache& dedup_cache = catalog.dedup_cache();
  v1::FrameCount answer;
  EXPECT_FALSE(Must(dedup_cache.Repeat(Id("a", 3), answer)));
  EXPECT_FALSE(Must(dedup_cache.Repeat(Id("", 2), answer)));
  EXPECT_TRUE(Must(dedup_cache.Repeat(Id("a", 2), answer)));
  EXPECT_EQ(answer.count(), 7);
  EXPECT_TRUE(Fails(dedup_cache.Repeat(Id("a", 1), answer), StatusCode::kFailedPrecondition,
                    "nothing was done"));
  EXPECT_EQ(Fingerprint(Must(dedup_cache.RepeatSample(Id("b", 1))).value()),
            Fingerprint(NumberedRows(0, {3})));
  EXPECT_TRUE(IsInvalid(dedup_cache.RepeatSample(Id("a", 2)), "for another request"));
}

TEST_F(RequestDedupCacheTest, TheOldestAreForgottenPastTheirBounds) {
  RequestDedupCache& dedup_cache = catalog.dedup_cache();
  v1::FrameCount answer;
  for (int sender = 0; sender <= 16384; ++sender)
    dedup_cache.Keep(Id(std::to_string(sender), 1), answer);
  EXPECT_FALSE(Must(dedup_cache.Repeat(Id("0", 1), answer)));
  EXPECT_TRUE(Must(dedup_cache.Repeat(Id("1", 1), answer)));
  const Batch large =
      Must(Batch::Allocate(Must(Schema::Create({{"x", DType::kUint8}})), {100 << 20}));
  for (const char* sender : {"a", "b", "c"}) dedup_cache.KeepSample(Id(sender, 1), large);
  EXPECT_FALSE(Must(dedup_cache.RepeatSample(Id("a", 1))));
  EXPECT_TRUE(Must(dedup_cache.RepeatSample(Id("b", 1))));
  EXPECT_TRUE(Must(dedup_cache.Repeat(Id("9", 1), answer)));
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
