#include "tests/e2e/access_support.h"

#include <cstdlib>

#include "core/net/secrets.h"

namespace forebay {
namespace {

// Every daemon and client of this program's tests would take the user's own.
class WithoutInheritedTokens final : public ::testing::Environment {
 public:
  void SetUp() override {
    unsetenv(kTokenVariable);
    unsetenv(kWorkerTokenVariable);
  }
};

[[maybe_unused]] const auto* const kWithoutInheritedTokens =
    ::testing::AddGlobalTestEnvironment(new WithoutInheritedTokens);

}  // namespace

std::unique_ptr<LocalDaemon> DaemonWith(const std::string& options) {
  return Must(LocalDaemon::Start(FOREBAY_PROGRAM, {}, Proto<v1::ServerOptions>(options)));
}

StatusOr<Client> ClientOf(const LocalDaemon& daemon, const ConnectionOptions& connection) {
  return Client::Connect(daemon.address(),
                         {.connect_timeout = *kPatient.timeout, .connection = connection});
}

Finished CheckServeWith(const std::vector<std::string>& flags,
                        const std::vector<std::string>& variables) {
  std::vector<std::string> command = {"env"};
  command.insert(command.end(), variables.begin(), variables.end());
  command.insert(command.end(), {FOREBAY_PROGRAM, "serve", "--check"});
  command.insert(command.end(), flags.begin(), flags.end());
  return RunToEnd(command);
}

::testing::AssertionResult ExitsSaying(const Finished& run, const std::string& text) {
  if (run.exit.code == 1 && run.output.find(text) != std::string::npos) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << run.exit.Text() << ": " << run.output;
}

Status EndOf(ClientStream& stream) {
  const Time deadline = DeadlineAfter(Clock::now(), kPatient.timeout);
  for (v1::Empty ignored; Clock::now() < deadline;) {
    if (stream.Poll(ignored, deadline) == ClientStream::Event::kEnded) return stream.status();
  }
  return absl::DeadlineExceededError("the stream did not end");
}

std::string CurlCall(const std::string& address, const std::string& method,
                     const std::string& message, const std::string& authorization) {
  const TempFolder folder;
  const std::string frame = std::string(4, '\0') + static_cast<char>(message.size()) + message;
  return RunToEnd({"curl", "--silent", "--include", "--noproxy", "*", "--max-time", "60",
                   "--http2-prior-knowledge", "-H", "content-type: application/grpc", "-H",
                   "te: trailers", "-H", "authorization: " + authorization, "--data-binary",
                   "@" + folder.Write("request", frame),
                   fmt::format("http://{}/{}", address, method)})
      .output;
}

std::string MetricsOf(const Client& client) {
  return RunToEnd({"curl", "--silent", "--noproxy", "*", "--max-time", "60", client.metrics_url()})
      .output;
}

}  // namespace forebay
