#include "worker/supervisor.h"

#include <csignal>
#include <filesystem>

#include "tests/support/testing.h"

namespace forebay {
namespace {

TEST(Supervisor, RestartsAFailingProcessUnderOneIdentityAndThenGivesUp) {
  std::vector<WorkerExit> exits;
  Supervisor supervisor({{"sh", "-c", "exit 0"}, 1, 2, [&](const WorkerExit& exit) {
                           exits.push_back(exit);
                           return "";
                         }});
  EXPECT_TRUE(Fails(supervisor.Wait(), kWorkerError, "after 2 restarts: exited with status 0"));
  ASSERT_EQ(exits.size(), 3);
  EXPECT_EQ(exits[0].identity, exits[2].identity);
  EXPECT_TRUE(exits[1].will_restart);
  EXPECT_FALSE(exits[2].will_restart);
}

TEST(Supervisor, LeavesARestartToItsSchedulerAndSaysThatOneWillCome) {
  std::vector<WorkerExit> exits;
  // It exits with 3 if it is told so too.
  Supervisor supervisor({.command = {"sh", "-c", "[ \"$2\" = --will-restart ] && exit 3"},
                         .max_restarts = 0,
                         .on_exit =
                             [&](const WorkerExit& exit) {
                               exits.push_back(exit);
                               return "";
                             },
                         .replaced = true});
  EXPECT_TRUE(Fails(supervisor.Wait(), kWorkerError, "exited with status 3"));
  ASSERT_EQ(exits.size(), 1);
  EXPECT_TRUE(exits[0].will_restart);
  EXPECT_TRUE(exits[0].left_to_scheduler);
}

TEST(Supervisor, DoesNotRestartOneThatFinishedOrWasRefused) {
  for (const int code : {kExitFinished, kExitWithoutRestart}) {
    std::atomic<int> exits = 0;
    Supervisor supervisor(
        {{"sh", "-c", fmt::format("exit {}", code)}, 3, 5, [&](const WorkerExit& exit) {
           ++exits;
           EXPECT_EQ(exit.on_purpose, code == kExitFinished);
           return "refused";
         }});
    EXPECT_EQ(MessageOf(supervisor.Wait()), code == kExitFinished ? "" : "refused");
    EXPECT_EQ(exits, 3);
  }
}

TEST(Supervisor, ReportsAProcessThatCannotBeStarted) {
  std::vector<WorkerExit> exits;
  Supervisor supervisor({{"no-such-program"}, 1, 2, [&](const WorkerExit& exit) {
                           exits.push_back(exit);
                           return "";
                         }});
  EXPECT_THAT(MessageOf(supervisor.Wait()), HasSubstr("no-such-program"));
  ASSERT_EQ(exits.size(), 1);
  EXPECT_THAT(exits[0].cause, HasSubstr("no-such-program"));
  EXPECT_FALSE(exits[0].on_purpose || exits[0].will_restart);
}

TEST(Supervisor, ClosesOverDeadStoppedAndDeafProcessesAndLeavesNone) {
  const TempFolder folder;
  Supervisor supervisor(
      {{"sh", "-c", "trap '' TERM; : > \"$0$$\"; exec sleep 1000", folder.Path("")}, 4, 0});
  WaitUntil([&] { return supervisor.pids().size() == 4; });
  const std::vector<pid_t> pids = supervisor.pids();
  for (const pid_t pid : pids)
    WaitUntil([&] { return std::filesystem::exists(folder.Path(std::to_string(pid))); });
  kill(pids[0], SIGKILL);
  kill(pids[1], SIGSTOP);
  supervisor.Close(std::chrono::milliseconds(10));
  supervisor.Close(std::chrono::hours(1));
  for (const pid_t pid : pids) EXPECT_EQ(kill(pid, 0), -1);
}

}  // namespace
}  // namespace forebay
