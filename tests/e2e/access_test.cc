#include <csignal>
#include <fstream>
#include <set>
#include <sstream>

#include "tests/e2e/access_support.h"

namespace forebay {
namespace {

constexpr char kFullSecret[] = "full-s3cret";
constexpr char kWorkerSecret[] = "worker-s3cret";

class Tokens : public ::testing::Test {
 protected:
  std::shared_ptr<Channel> ChannelWith(const std::optional<std::string>& token) const {
    return Must(Channel::Connect(daemon->address(), kPatient, {.token = token}));
  }

  const TempFolder folder;
  // As Notepad and echo save them.
  const std::string full = folder.Write("full", fmt::format("\xEF\xBB\xBF{}\r\n", kFullSecret));
  const std::string worker = folder.Write("worker", fmt::format("{}\n", kWorkerSecret));
  const std::unique_ptr<LocalDaemon> daemon =
      DaemonWith(fmt::format("token_file: '{}' worker_token_file: '{}' collectors {{key: 'train' "
                             "value {{num_workers: 1 frames_per_batch: 4}}}}",
                             full, worker));
};

// No request is sent, so an answer also shows that none was waited for.
TEST_F(Tokens, EveryMethodIsRefusedUnreadWithoutTheRightOne) {
  const std::set<std::string> for_workers = {"Work", "GetWeights", "ExpectWorkers",
                                             "ReportWorkerExit"};
  const auto& service = *v1::Empty::descriptor()->file()->FindServiceByName("Forebay");
  ASSERT_GT(service.method_count(), 20);
  for (const std::string token : {"", "wrong", "full-s3cre", "full-s3cret1", kWorkerSecret}) {
    const auto channel = ChannelWith(token.empty() ? std::nullopt : std::optional(token));
    for (int i = 0; i < service.method_count(); ++i) {
      const std::string method(service.method(i)->name());
      if (token == kWorkerSecret && for_workers.contains(method)) continue;
      const Status status = EndOf(*Must(channel->Open(method)));
      EXPECT_EQ(status.code(), token == kWorkerSecret ? StatusCode::kPermissionDenied
                                                      : StatusCode::kUnauthenticated)
          << method << " with " << token << ": " << status;
      EXPECT_THAT(MessageOf(status), ::testing::Not(HasSubstr("s3cre")));
    }
  }
  const Client client = Must(ClientOf(*daemon, {.token = kFullSecret}));
  WaitUntil([&] { return Must(client.GetStatus()).connections().calls() == 1; });
  EXPECT_THAT(MetricsOf(client), HasSubstr(R"({code="PERMISSION_DENIED",method="Sample"} 1)"));
}

TEST_F(Tokens, HealthNeedsNoneAndReflectionTheFullOne) {
  EXPECT_THAT(CurlCall(daemon->address(), "grpc.health.v1.Health/Check", ""),
              HasSubstr("\x08\x01"));
  const auto list = [&](const std::string& authorization) {
    return CurlCall(daemon->address(),
                    "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", "\x3a\x01*",
                    authorization);
  };
  const std::string secret = kFullSecret;
  EXPECT_THAT(list("Bearer " + secret), HasSubstr("forebay.v1.Forebay"));
  EXPECT_THAT(list("bearer " + secret), HasSubstr("forebay.v1.Forebay"));
  // curl may give up on a call that is refused while it is still sending, so the daemon is asked.
  for (const std::string& wrong : {std::string(), secret, "Digest " + secret, "Bearer x" + secret,
                                   std::string("Bearer ") + kWorkerSecret}) {
    EXPECT_THAT(list(wrong), ::testing::Not(HasSubstr("forebay.v1.Forebay")));
  }
  const Client client = Must(ClientOf(*daemon, {.token_file = full}));
  for (const char* series : {R"({code="UNAUTHENTICATED",method="ServerReflectionInfo"} 4)",
                             R"({code="PERMISSION_DENIED",method="ServerReflectionInfo"} 1)"}) {
    WaitUntil([&] { return MetricsOf(client).find(series) != std::string::npos; });
  }
}

TEST_F(Tokens, ARefusedWorkerIsNotStartedAgain) {
  const std::vector<std::string> work = {FOREBAY_PROGRAM, "work",  "--server", daemon->address(),
                                         "--collector",   "train", "--env",    "CartPole-v1"};
  EXPECT_TRUE(ExitsSaying(RunToEnd(work), "needs a token"));
  // As its supervisor would start it, had the token changed since.
  std::vector<std::string> supervised = work;
  supervised.insert(supervised.end(), {"--identity", "one", "--will-restart"});
  constexpr int kWithoutRestart = 78;
  EXPECT_EQ(RunToEnd(supervised).exit.code, kWithoutRestart);
}

TEST(TokensFromTheEnvironment, WorkAndShowNowhere) {
  const TempFolder folder;
  const std::string address = "unix:" + folder.Path("socket");
  const std::string full = fmt::format("FOREBAY_TOKEN={}", kFullSecret);
  const std::string worker = fmt::format("FOREBAY_WORKER_TOKEN={}", kWorkerSecret);
  const auto daemon = Must(Subprocess::Start({"env", full, worker, FOREBAY_PROGRAM, "serve",
                                              "--listen", address, "--metrics", "127.0.0.1:0"},
                                             Subprocess::Capture::kStdoutAndStderr));
  EXPECT_TRUE(Fails(Client::Connect(address, {60}), StatusCode::kUnauthenticated, "needs a token"));
  const Client client = Must(Client::Connect(address, {.connection = {.token = kFullSecret}}));
  const Collector collector = Must(client.CreateCollector(
      "train", Proto<CollectorOptions>("num_workers: 1 frames_per_batch: 4")));
  const auto supervisor =
      Must(Subprocess::Start({"env", worker, FOREBAY_PROGRAM, "work", "--server", address,
                              "--collector", "train", "--env", "CartPole-v1"},
                             Subprocess::Capture::kStdoutAndStderr));
  EXPECT_EQ(RealFrames(NextBatch(collector)), 4);

  std::ostringstream shown;
  for (const int64_t pid :
       Ints{daemon->pid(), supervisor->pid(), Must(collector.GetStatus()).workers(0).pid()}) {
    shown << std::ifstream(fmt::format("/proc/{}/cmdline", pid)).rdbuf();
  }
  shown << RunToEnd({"env", full, FOREBAY_PROGRAM, "status", "--json", "--server", address}).output
        << RunToEnd({FOREBAY_PROGRAM, "status", "--token", kFullSecret}).output
        << MetricsOf(client);
  for (Subprocess* const process : {supervisor.get(), daemon.get()}) {
    process->Signal(SIGTERM);
    while (const std::optional<std::string> line = process->ReadLine()) shown << *line;
  }
  EXPECT_THAT(shown.str(), AllOf(HasSubstr("--identity"), HasSubstr("\"metrics_url\""),
                                 HasSubstr("never goes on a command line"),
                                 HasSubstr("listening on"), ::testing::Not(HasSubstr("s3cret"))));
}

TEST(TokenSettings, ThatCannotWorkAreNamedAndNotShown) {
  const TempFolder folder;
  const std::pair<std::string, std::string> cases[] = {{"", "is empty"},
                                                       {"\xEF\xBB\xBF \r\n", "is empty"},
                                                       {"s3cret\ns3cret", "must be one line"},
                                                       {"s3cret\xC3\xA9", "must be one line"},
                                                       {"\xFF\xFEs3cret", "is saved as UTF-16"},
                                                       {std::string(4097, 'a'), "has 4097 bytes"}};
  for (const auto& [content, cause] : cases) {
    const std::string file = folder.Write("token", content);
    const Finished run = CheckServeWith({"--token-file", file});
    EXPECT_TRUE(ExitsSaying(run, fmt::format("\"{}\" {}", file, cause)));
    EXPECT_THAT(run.output, ::testing::Not(HasSubstr("s3cret")));
  }
  EXPECT_TRUE(ExitsSaying(CheckServeWith({"--token-file", folder.Path("none")}), "No such file"));
  EXPECT_TRUE(ExitsSaying(CheckServeWith({"--token-file", folder.Path("")}), "Is a directory"));
  EXPECT_TRUE(ExitsSaying(CheckServeWith({}, {"FOREBAY_TOKEN="}), "FOREBAY_TOKEN is empty"));
  EXPECT_TRUE(ExitsSaying(CheckServeWith({}, {"FOREBAY_WORKER_TOKEN=a"}), "needs a full one"));
  EXPECT_TRUE(ExitsSaying(
      CheckServeWith({"--token-file", folder.Write("a", "a\n")}, {"FOREBAY_WORKER_TOKEN=a"}),
      "the same as the full one"));
}

TEST(TokenSettings, AClientSendsItUnencryptedOnlyToLoopback) {
  for (const char* address : {"127.0.0.2:1", "[::1]:1", "localhost:1", "unix:a"}) {
    EXPECT_EQ(Must(TokenFor(address, {.token = "a"})), "a");
  }
  for (const char* address :
       {"host.invalid:1", "127.0.0.1.invalid:1", "ipv4:127.0.0.1:1,192.0.2.1:1"}) {
    EXPECT_TRUE(IsInvalid(TokenFor(address, {.token = "a"}), "unencrypted"));
    EXPECT_EQ(Must(TokenFor(address, {.token = "a", .tls = true})), "a");
    EXPECT_EQ(Must(TokenFor(address, {.token = "a", .insecure = true})), "a");
    EXPECT_EQ(Must(TokenFor(address, {})), std::nullopt);
  }
  // Loopback, in a spelling that the client does not take for it.
  const auto daemon = DaemonWith("");
  const std::string address = "ipv4:" + daemon->address();
  EXPECT_TRUE(IsInvalid(Channel::Connect(address, kPatient, {.token = "a"}), "unencrypted"));
  EXPECT_TRUE(Channel::Connect(address, kPatient, {.token = "a", .insecure = true}).ok());
}

}  // namespace
}  // namespace forebay
