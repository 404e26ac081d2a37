#include "core/util/subprocess.h"

#include <csignal>

#include "tests/support/testing.h"

namespace forebay {
namespace {

TEST(Subprocess, PassesArgumentsAsTheyAre) {
  const auto child = Must(
      Subprocess::Start({"printf", "%s\\n%s", "$HOME; *", "last"}, Subprocess::Capture::kStdout));
  EXPECT_EQ(child->ReadLine(), "$HOME; *");
  EXPECT_EQ(child->ReadLine(), "last");
  EXPECT_EQ(child->ReadLine(), std::nullopt);
  EXPECT_TRUE(child->Wait()->ok());
}

TEST(Subprocess, TakesItsOwnChildrenWithIt) {
  const auto child = Must(Subprocess::Start({"sh", "-c", "sleep 1000 & echo started; wait"},
                                            Subprocess::Capture::kStdout));
  EXPECT_EQ(child->ReadLine(), "started");
  EXPECT_NE(getpgid(child->pid()), getpgrp());
  child->Signal(SIGKILL);
  // The output ends only when the grandchild, which holds the pipe too, has gone.
  EXPECT_EQ(child->ReadLine(), std::nullopt);
}

TEST(Subprocess, ReportsHowItEnded) {
  EXPECT_EQ(Must(Subprocess::Start({"sh", "-c", "exit 3"}))->Wait()->Text(),
            "exited with status 3");
  const auto child = Must(Subprocess::Start({"sleep", "1000"}));
  EXPECT_FALSE(child->Wait(Clock::now()));
  child->Signal(SIGTERM);
  EXPECT_EQ(child->Wait()->Text(), "killed by signal 15 (SIGTERM)");
  EXPECT_TRUE(Fails(Subprocess::Start({"no-such-program"}), StatusCode::kFailedPrecondition,
                    "No such file"));
}

TEST(Subprocess, OutlivesTheThreadThatStartedItButNotItsOwner) {
  std::unique_ptr<Subprocess> child;
  std::thread([&] {
    child = Must(
        Subprocess::Start({"sh", "-c", "trap 'echo alive' USR1; echo ready; while :; do :; done"},
                          Subprocess::Capture::kStdout));
    EXPECT_EQ(child->ReadLine(), "ready");
  }).join();
  child->Signal(SIGUSR1);
  EXPECT_EQ(child->ReadLine(), "alive");
  const pid_t pid = child->pid();
  child.reset();
  EXPECT_EQ(kill(pid, 0), -1);
}

}  // namespace
}  // namespace forebay
