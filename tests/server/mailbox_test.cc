#include "core/shared/mailbox.h"

#include "tests/support/threaded_daemon.h"

namespace forebay::server {
namespace {

// The client's end of a mailbox of a daemon in this process.
class OpenedMailbox {
 public:
  explicit OpenedMailbox(ThreadedDaemon& daemon) : call(daemon.Open("OpenMailbox", v1::Empty())) {
    v1::SharedFile file;
    EXPECT_TRUE(call->Read(file));
    mailbox.emplace(Must(SharedMemory::Map(file)), Mailbox::End::kClient);
  }

  bool Send(std::string_view method, const Message& request) {
    const auto code = std::ranges::find(kMailboxMethods, method) - kMailboxMethods.begin();
    return mailbox->Send(static_cast<int32_t>(code), {request.SerializeAsString()}, nullptr);
  }

  Status Receive(Message& response) {
    const std::optional<Mailbox::Letter> reply = mailbox->Receive(INT32_MAX, nullptr);
    if (!reply) return absl::AbortedError("closed");
    const std::string bytes(reply->bytes);
    EXPECT_TRUE(reply->code != 0 || response.ParseFromString(bytes));
    return {static_cast<StatusCode>(reply->code), bytes};
  }

  const std::shared_ptr<LoopbackCall> call;
  std::optional<Mailbox> mailbox;
};

TEST(Mailbox, CarriesMessagesOfManyPiecesAndErrorsForSeveralClients) {
  const TempFolder folder;
  ThreadedDaemon daemon(folder);
  daemon.CreateTable("capacity: 100");
  const auto client = [&] {
    OpenedMailbox opened(daemon);
    for (const int64_t rows : {1, 15, 16, 17, 100}) {
      v1::ExtendResponse written;
      ASSERT_TRUE(opened.Send("Extend", ThreadedDaemon::WriteOf(WideRows(1, rows))));
      Must(opened.Receive(written));
      EXPECT_EQ(written.count(), rows);
      v1::Batch sample;
      ASSERT_TRUE(opened.Send("Sample", SampleOfTable(rows)));
      Must(opened.Receive(sample));
      EXPECT_THAT(NumbersOfWideRows(sample),
                  AllOf(::testing::SizeIs(rows), Each(::testing::Gt(0))));
    }
    v1::Batch none;
    ASSERT_TRUE(opened.Send("Sample", SampleOfTable(1, "other")));
    EXPECT_TRUE(Fails(opened.Receive(none), StatusCode::kNotFound, "\"other\""));
    opened.call->Cancel();
  };
  RunSideBySide({client, client, client});
  EXPECT_EQ(daemon.Ended("Extend", StatusCode::kOk), 15);
}

TEST(Mailbox, ACallThatWaitsIsAnsweredByAnotherThreadOrEndsWithTheMailbox) {
  const TempFolder folder;
  ThreadedDaemon daemon(folder);
  daemon.CreateTable("capacity: 100 min_size: 2");
  OpenedMailbox patient(daemon), leaving(daemon);
  ASSERT_TRUE(patient.Send("Sample", SampleOfTable(3)) && leaving.Send("Sample", SampleOfTable(5)));
  WaitUntil([&] { return daemon.Describe().tables(0).waiting_samplers() == 2; });
  leaving.call->Cancel();
  v1::Batch sample;
  EXPECT_TRUE(absl::IsAborted(leaving.Receive(sample)));
  daemon.Write(0, 2);
  Must(patient.Receive(sample));
  EXPECT_EQ(daemon.Describe().tables(0).sampled(), 3);
}

TEST(Mailbox, ARequestThatBreaksTheRulesClosesIt) {
  const TempFolder folder;
  ThreadedDaemon daemon(folder);
  v1::Batch none;
  OpenedMailbox unknown(daemon);
  ASSERT_TRUE(unknown.Send("DeleteTable", v1::Empty()));
  EXPECT_TRUE(absl::IsAborted(unknown.Receive(none)));
  OpenedMailbox oversized(daemon);
  EXPECT_FALSE(oversized.Send("Extend", ThreadedDaemon::WriteOf(WideRows(0, 200))));
  OpenedMailbox garbled(daemon);
  ASSERT_TRUE(garbled.mailbox->Send(0, {"\xff"}, nullptr));
  EXPECT_TRUE(IsInvalid(garbled.Receive(none), "not a valid forebay.v1.SampleRequest"));
}

}  // namespace
}  // namespace forebay::server
