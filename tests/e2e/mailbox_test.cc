#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <future>

#include "core/shared/mailbox.h"
#include "tests/support/cluster.h"

namespace forebay {
namespace {

// Those that this process has mapped. No ring is of that size.
int MappedMailboxes() {
  std::ifstream maps("/proc/self/maps");
  int count = 0;
  for (std::string line; std::getline(maps, line);) {
    size_t dash = 0;
    const uint64_t first = std::stoull(line, &dash, 16);
    const uint64_t bytes = std::stoull(line.substr(dash + 1), nullptr, 16) - first;
    if (bytes == Mailbox::kBytes && line.find("memfd:forebay-") != std::string::npos) ++count;
  }
  return count;
}

class MailboxCalls : public ::testing::Test {
 protected:
  MailboxCalls() { GetMailbox(); }

  void GetMailbox() {
    WaitUntil([&] {
      for (int i = 0; i < 20; ++i) Must(table.Extend(NumberedRows(0, {10})));
      return MappedMailboxes() == 1;
    });
  }

  Cluster cluster;
  const Table table = cluster.AddTable("capacity: 100000");
  const Table empty = cluster.AddTable("capacity: 100", "empty");
};

TEST_F(MailboxCalls, GiveWhatGrpcGivesAndEndWithTheSharedMemory) {
  for (const int64_t rows : {1, 20'000, 100'000}) {
    EXPECT_EQ(std::ssize(Must(table.Extend(NumberedRows(0, {rows})))), rows);
    EXPECT_TRUE(AreNumberedRows(Must(table.Sample(rows))));
  }
  EXPECT_TRUE(IsInvalid(table.Sample(0), "batch_size"));
  EXPECT_TRUE(Fails(empty.Sample(1, {.wait = {0.01}}), StatusCode::kDeadlineExceeded, "min_size"));
  EXPECT_EQ(MappedMailboxes(), 1);
  cluster.client().ReleaseSharedMemory();
  EXPECT_EQ(MappedMailboxes(), 0);
  WaitUntil([&] { return Must(cluster.client().GetStatus()).connections().calls() == 1; });
}

TEST_F(MailboxCalls, AreNotMadeByAClientThatAskedForGrpc) {
  const Table other = Must(cluster.Connect(TransportChoice::kGrpc).GetTable("replay"));
  for (int i = 0; i < 200; ++i) Must(other.Sample(1));
  EXPECT_EQ(MappedMailboxes(), 1);
}

TEST_F(MailboxCalls, OneThatWaitsHoldsUpNoOtherThread) {
  auto waiting =
      std::async(std::launch::async, [&] { return empty.Sample(3, {.wait = kPatient}); });
  WaitUntil([&] { return Must(empty.GetStatus()).waiting_samplers() == 1; });
  Must(empty.Extend(NumberedRows(0, {5})));
  EXPECT_TRUE(AreNumberedRows(Must(waiting.get())));
}

TEST_F(MailboxCalls, OneThatIsInterruptedDrawsNothingAfterwards) {
  const auto waits = [&] { return Must(empty.GetStatus()).waiting_samplers() == 1; };
  EXPECT_TRUE(Fails(empty.Sample(3, {.wait = {.interrupted = waits}}), StatusCode::kCancelled,
                    "interrupted"));
  WaitUntil([&] { return Must(empty.GetStatus()).waiting_samplers() == 0; });
  Must(empty.Extend(NumberedRows(0, {5})));
  EXPECT_EQ(Must(empty.GetStatus()).sampled(), 0);
  GetMailbox();
}

TEST_F(MailboxCalls, AFrozenDaemonIsUnavailableAndStoresNoWriteThatWasGivenUp) {
  const int64_t size = Must(table.Size());
  Subprocess& daemon = cluster.daemon().process();
  daemon.Signal(SIGSTOP);
  siginfo_t stopped;
  waitid(P_PID, daemon.pid(), &stopped, WSTOPPED | WNOWAIT);
  EXPECT_TRUE(Fails(table.Extend(NumberedRows(0, {1}), {.wait = {0}}), StatusCode::kUnavailable,
                    "did not answer in time"));
  daemon.Signal(SIGCONT);
  EXPECT_EQ(Must(table.Size()), size);
}

TEST_F(MailboxCalls, OneThatWaitsHearsOfTheDaemonsDeath) {
  auto waiting = std::async(std::launch::async, [&] { return empty.Sample(3); });
  WaitUntil([&] { return Must(empty.GetStatus()).waiting_samplers() == 1; });
  cluster.daemon().process().Signal(SIGKILL);
  cluster.AwaitExit();
  EXPECT_TRUE(Fails(waiting.get(), StatusCode::kUnavailable, "is unavailable"));
  EXPECT_EQ(MappedMailboxes(), 0);
}

}  // namespace
}  // namespace forebay
