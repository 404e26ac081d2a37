#include <csignal>
#include <filesystem>

#include "tests/e2e/access_support.h"

namespace forebay {
namespace {

StatusOr<std::unique_ptr<LocalDaemon>> DaemonAt(const std::string& address) {
  return LocalDaemon::Start(FOREBAY_PROGRAM, {"--listen", address});
}

TEST(Sockets, AnAddressIsOneDaemonsUntilItIsKilled) {
  const TempFolder folder;
  for (const std::string& asked : {std::string("127.0.0.1:0"), "unix:" + folder.Path("a %41?#é")}) {
    const auto first = Must(DaemonAt(asked));
    const Client connected = Must(ClientOf(*first));
    EXPECT_TRUE(Fails(DaemonAt(first->address()), StatusCode::kUnavailable, "already in use"));
    EXPECT_TRUE(CheckServeWith({"--listen", first->address()}).exit.ok());
    EXPECT_EQ(Must(Must(ClientOf(*first)).GetStatus()).pid(), first->process().pid());

    first->process().Signal(SIGKILL);
    first->process().Wait();
    const auto second = Must(DaemonAt(first->address()));
    EXPECT_EQ(Must(Must(ClientOf(*second)).GetStatus()).pid(), second->process().pid());
  }
}

TEST(Sockets, ALiveOneIsKeptEvenWithoutItsLockAndGoesWithItsDaemon) {
  const TempFolder folder;
  const std::string path = folder.Path("socket");
  const auto daemon = Must(DaemonAt("unix://" + path));
  ASSERT_TRUE(std::filesystem::remove(path + ".lock"));
  EXPECT_TRUE(Fails(DaemonAt("unix:" + path), StatusCode::kUnavailable, "already in use"));
  EXPECT_TRUE(ClientOf(*daemon).ok());
  EXPECT_TRUE(daemon->Stop().ok());
  EXPECT_FALSE(std::filesystem::exists(path));
}

TEST(Sockets, APathThatCannotBeOneIsNamed) {
  const TempFolder folder;
  const std::string file = folder.Write("file", "data");
  EXPECT_TRUE(Fails(DaemonAt("unix:" + file), StatusCode::kUnavailable, "no socket"));
  EXPECT_EQ(std::filesystem::file_size(file), 4);
  EXPECT_TRUE(IsInvalid(DaemonAt("unix:"), "write unix:PATH"));
  EXPECT_TRUE(
      IsInvalid(DaemonAt("unix:" + folder.Path(std::string(108, 'a'))), "the limit is 107"));
  EXPECT_TRUE(ExitsSaying(CheckServeWith({"--listen", "unix:" + folder.Path("a/b")}), "no folder"));
  EXPECT_TRUE(ExitsSaying(CheckServeWith({"--metrics", "unix:" + file}), "must be HOST:PORT"));
}

}  // namespace
}  // namespace forebay
