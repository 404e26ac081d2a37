#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>

#include "tests/e2e/access_support.h"

namespace forebay {
namespace {

constexpr StatusCode kOverLimit = StatusCode::kResourceExhausted;

v1::ConnectionStatus ConnectionsSeenBy(const Client& client) {
  return Must(client.GetStatus(kPatient)).connections();
}

TEST(Limits, ARequestOverMaxMessageSizeChangesNothing) {
  const auto daemon = DaemonWith("max_message_size: 10000");
  const Table table =
      Must(Must(ClientOf(*daemon)).CreateTable("t", Proto<TableOptions>("capacity: 1000000")));
  EXPECT_TRUE(
      Fails(table.Extend(NumberedRows(0, {1000})), kOverLimit, "max_message_size is 10000"));
  EXPECT_EQ(table.Extend(NumberedRows(0, {600'000})).status().code(), kOverLimit);
  Must(table.Extend(NumberedRows(0, {10})));
  EXPECT_EQ(Must(table.Size()), 10);
  // Answers are not limited.
  EXPECT_TRUE(table.Sample(1000).ok());
}

TEST(Limits, AConnectionOverMaxConnectionsIsToldSoAndGetsInLater) {
  const auto daemon = DaemonWith("max_connections: 2");
  const Client first = Must(ClientOf(*daemon));
  std::optional<Client> second = Must(ClientOf(*daemon));
  EXPECT_TRUE(Fails(ClientOf(*daemon), kOverLimit, "connection 3, and max_connections is 2"));
  EXPECT_THAT(MetricsOf(first), AllOf(HasSubstr("\nforebay_connections 2\n"),
                                      HasSubstr("\nforebay_connections_refused_total 1\n")));
  EXPECT_THAT(CurlCall(daemon->address(), "grpc.health.v1.Health/Check", ""),
              HasSubstr("\x08\x01"));

  const auto waiting = Must(Channel::Connect(daemon->address(), kPatient));
  second.reset();
  v1::ServerStatus status;
  WaitUntil([&] { return waiting->Call("GetStatus", v1::Empty(), status, kPatient).ok(); });
  EXPECT_EQ(status.connections().open(), 2);
}

TEST(Limits, ACallOverMaxCallsIsRefusedUntilAnotherEnds) {
  const auto daemon = DaemonWith("max_calls: 2");
  const auto channel = Must(Channel::Connect(daemon->address(), kPatient));
  auto first = Must(channel->Open("Work"));
  v1::ServerStatus status;
  const auto ask = [&] { return channel->Call("GetStatus", v1::Empty(), status, kPatient); };
  WaitUntil([&] { return ask().ok() && status.connections().calls() == 2; });
  // The call just answered may still count, and then this one is refused.
  std::vector<std::unique_ptr<ClientStream>> more;
  more.reserve(3);
  for (int i = 0; i < 3; ++i) more.push_back(Must(channel->Open("Work")));
  WaitUntil([&] { return Fails(ask(), kOverLimit, "2 calls in progress, and max_calls is 2"); });
  first.reset();
  more.clear();
  WaitUntil([&] { return ask().ok() && status.connections().calls() == 1; });
}

TEST(Limits, TheDaemonOutlivesRunningOutOfDescriptors) {
  if (kSanitized) GTEST_SKIP() << "without a descriptor, UBSan takes every object for a bad one";
  const TempFolder folder;
  const std::string address = "unix:" + folder.Path("socket");
  const auto daemon = Must(
      Subprocess::Start({FOREBAY_PROGRAM, "serve", "--listen", address, "--metrics", "127.0.0.1:0"},
                        Subprocess::Capture::kStdoutAndStderr));
  const Client early = Must(Client::Connect(address, {60}));
  rlimit before = {};
  ASSERT_EQ(prlimit(daemon->pid(), RLIMIT_NOFILE, nullptr, &before), 0);
  const rlimit none = {3, before.rlim_max};
  ASSERT_EQ(prlimit(daemon->pid(), RLIMIT_NOFILE, &none, nullptr), 0);
  const auto late = Must(Subprocess::Start({FOREBAY_PROGRAM, "checkpoint", "--server", address}));
  const Time deadline = DeadlineAfter(Clock::now(), kPatient.timeout);
  while (daemon->ReadLine(deadline).value().find("Too many open files") == std::string::npos) {
  }
  ASSERT_EQ(prlimit(daemon->pid(), RLIMIT_NOFILE, &before, nullptr), 0);
  EXPECT_TRUE(Client::Connect(address, {60}).ok());
  EXPECT_TRUE(early.GetStatus().ok());
}

void Freeze(Subprocess& process) {
  process.Signal(SIGSTOP);
  siginfo_t stopped;
  waitid(P_PID, process.pid(), &stopped, WSTOPPED | WNOWAIT);
}

Batch MoreThanASocketHolds() {
  constexpr int64_t kBytes = 32 << 20;
  return Must(Batch::FromArrays({}, {Array::Of("w", std::vector<uint8_t>(kBytes), {kBytes})}));
}

// Whether on a Unix socket, and whether the daemon has more for the peer than a socket holds.
class Keepalive : public ::testing::TestWithParam<std::tuple<bool, bool>> {
 protected:
  std::string Listen() const {
    return std::get<0>(GetParam()) ? fmt::format("listen: 'unix:{}'", folder.Path("socket")) : "";
  }

  const TempFolder folder;
};

TEST_P(Keepalive, AFrozenPeerIsDroppedAndAQuietOneIsNot) {
  const auto daemon = DaemonWith("keepalive_timeout: 3 " + Listen());
  const Client client = Must(ClientOf(*daemon));
  const Collector collector = Must(client.CreateCollector(
      "train", Proto<CollectorOptions>("num_workers: 2 frames_per_batch: 4")));
  std::vector<std::unique_ptr<Subprocess>> workers;
  for (const char* identity : {"quiet", "frozen"}) {
    workers.push_back(Must(Subprocess::Start(
        {FOREBAY_PROGRAM, "work", "--server", daemon->address(), "--collector", "train", "--env",
         "CartPole-v1", "--identity", identity, "--reconnect-timeout", "0"})));
  }
  NextBatch(collector);
  Freeze(*workers[1]);
  if (std::get<1>(GetParam())) Must(collector.Publish(MoreThanASocketHolds()));
  WaitUntil([&] { return ConnectionsSeenBy(client).open() == 2; });
  EXPECT_EQ(workers[0]->Wait(Clock::now()), std::nullopt);
}

INSTANTIATE_TEST_SUITE_P(Limits, Keepalive,
                         ::testing::Combine(::testing::Bool(), ::testing::Bool()));

TEST(Limits, AClientNoticesASilentDaemon) {
  const auto daemon = DaemonWith("");
  const auto channel =
      Must(Channel::Connect(daemon->address(), kPatient, {.keepalive_timeout = 1}));
  const auto stream = Must(channel->Open("Work"));
  Freeze(daemon->process());
  EXPECT_TRUE(Fails(EndOf(*stream), StatusCode::kUnavailable, "is unavailable"));
}

TEST(Limits, AClientNoticesADaemonThatStopsReadingItsRequest) {
  const auto daemon = DaemonWith("");
  const Table table = Must(Must(ClientOf(*daemon, {.reconnect_timeout = 0, .keepalive_timeout = 3}))
                               .CreateTable("t", Proto<TableOptions>("capacity: 1")));
  // The first widens gRPC's window, so that the second fills the socket.
  Must(table.Add(MoreThanASocketHolds()));
  Freeze(daemon->process());
  const Status added = table.Add(MoreThanASocketHolds(), {.wait = kPatient}).status();
  EXPECT_EQ(added.code(), StatusCode::kUnavailable);
  EXPECT_THAT(MessageOf(added), ::testing::Not(HasSubstr("in time")));
}

TEST(Limits, MustBeInRange) {
  const TempFolder folder;
  for (const std::string key : {"max_message_size", "max_connections", "max_calls",
                                "max_worker_labels", "keepalive_timeout"}) {
    EXPECT_TRUE(ExitsSaying(CheckServeWith({"--config", folder.Write("config", key + " = -1")}),
                            key + " is -1"));
  }
}

}  // namespace
}  // namespace forebay
