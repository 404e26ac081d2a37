#include "tests/support/fake_call.h"
#include "tests/support/table_rig.h"
#include "tests/support/threaded_daemon.h"

namespace forebay::server {
namespace {

using std::chrono::seconds;
constexpr int64_t kMebibyte = 1 << 20;

class MemoryWaits : public TableTest {
 protected:
  void Pass(Duration time) {
    scheduler.SetTime(scheduler.now() + time);
    scheduler.RunDue();
  }
  static v1::WriteRequest Announcement(int64_t bytes) {
    return Proto<v1::WriteRequest>(fmt::format("table: '0' announce {{ bytes: {} }}", bytes));
  }
  static v1::ExtendRequest WideWrite(int64_t rows) {
    return ThreadedDaemon::WriteOf(WideRows(0, rows), "0");
  }
};

TEST_F(MemoryWaits, ALargeSampleThatIsStuckLetsSmallOnesPassOnAQueue) {
  Extend(Make("capacity: 300 sampler: 'fifo' remover: 'none' max_times_sampled: 1"),
         WideRows(0, 300));
  MemoryBudget::LoanPtr unread = catalog.budget().Count(catalog.budget().room());
  FakeCall<v1::Batch> large(catalog, "Sample", SampleOfTable(200, "0"));
  FakeCall<v1::Batch> small(catalog, "Sample", SampleOfTable(1, "0"));
  EXPECT_FALSE(small.finished());
  Pass(seconds(1));
  EXPECT_EQ(small.answers().size(), 1);
  EXPECT_FALSE(large.finished());
  unread.reset();
  scheduler.RunDue();
  EXPECT_EQ(large.answers().size(), 1);
}

TEST_F(MemoryWaits, ALargeWriteThatIsStuckLetsSmallOnesPassOnAQueue) {
  const Table& table = Make("capacity: 300 sampler: 'fifo' remover: 'none' max_times_sampled: 1");
  const MemoryBudget::LoanPtr unread = catalog.budget().Count(catalog.budget().room());
  const FakeCall<v1::WriteResponse> large(catalog, "Write", Announcement(10 * kMebibyte));
  const FakeCall<v1::ExtendResponse> small(catalog, "Extend", WideWrite(1));
  EXPECT_EQ(table.size(), 0);
  Pass(seconds(1));
  EXPECT_EQ(table.size(), 1);
}

TEST_F(MemoryWaits, SlowWritersAreGivenNoMoreThanThereIsRoomFor) {
  Make("capacity: 10");
  const int64_t bytes = catalog.budget().room() / 3;
  FakeCall<v1::WriteResponse> first(catalog, "Write", Announcement(bytes));
  FakeCall<v1::WriteResponse> second(catalog, "Write", Announcement(bytes));
  EXPECT_TRUE(second.answers().empty());
  Pass(seconds(100));
  EXPECT_TRUE(second.answers().at(0).go_ahead());
  Pass(seconds(100));
  EXPECT_FALSE(first.finished());
  EXPECT_TRUE(Fails(second.status(), StatusCode::kUnavailable, "too slowly"));
  EXPECT_TRUE(second.answers().back().lapsed());

  const MemoryBudget::LoanPtr unread = catalog.budget().Count(catalog.budget().room());
  v1::WriteRequest frames;
  *frames.add_writes() = WideWrite(1);
  first.Write(frames);
  EXPECT_EQ(first.answers().back().stored_size(), 1);
}

TEST_F(MemoryWaits, AStuckSampleStaysStuckThoughItsQueueRunsDry) {
  Table& table = Make("capacity: 300 sampler: 'fifo' remover: 'none' max_times_sampled: 1");
  Extend(table, WideRows(0, 200));
  const MemoryBudget::LoanPtr unread = catalog.budget().Count(catalog.budget().room());
  const FakeCall<v1::Batch> large(catalog, "Sample", SampleOfTable(200, "0"));
  Pass(seconds(1));
  for (int i = 0; i < 3; ++i) {
    FakeCall<v1::Batch> small(catalog, "Sample", SampleOfTable(1, "0"));
    EXPECT_EQ(small.answers().size(), 1);
    Extend(table, WideRows(200 + i, 1));
    scheduler.RunDue();
  }
}

TEST_F(MemoryWaits, AStoredWriteThatComesAgainIsAnsweredThoughItNoLongerFits) {
  const Table& table = Make("capacity: 1000");
  v1::ExtendRequest write = WideWrite(1000);
  *write.mutable_id() = Proto<v1::RequestId>("sender: 'a' number: 1");
  AnswerTo<v1::ExtendResponse>(catalog, "Extend", write);
  const MemoryBudget::Share rest = Must(catalog.budget().Take(
      "another table", static_cast<double>((1 << 30) - catalog.budget().taken())));
  EXPECT_EQ(AnswerTo<v1::ExtendResponse>(catalog, "Extend", write).count(), 1000);
  EXPECT_EQ(table.inserted(), 1000);
}

}  // namespace
}  // namespace forebay::server
