#include "worker/supervisor.h"

#include <csignal>
#include <filesystem>
#include <set>

#include "tests/support/testing.h"

namespace forebay {
namespace {

// Records the ends of a script's processes, and the back-offs, which take no time. The daemon is
// said to have found good work in the lives that `good_lives` number.
struct SupervisedScript {
  Status Run(const std::string& script, int max_restarts, const std::set<size_t>& good_lives = {}) {
    const auto on_exit = [&](const WorkerExit& exit) {
      exits.push_back(exit);
      return ExitAnswer{.worked_well = good_lives.contains(exits.size() - 1)};
    };
    const auto back_off = [&](int restarts) {
      back_offs.push_back(restarts);
      return Duration::zero();
    };
    return Supervisor({.command = {"sh", "-c", script},
                       .max_restarts = max_restarts,
                       .on_exit = on_exit,
                       .back_off = back_off})
        .Wait();
  }

  std::vector<WorkerExit> exits;
  std::vector<int> back_offs;
};

TEST(Supervisor, RestartsAFailingProcessUnderOneIdentityAndThenGivesUp) {
  SupervisedScript run;
  EXPECT_TRUE(Fails(run.Run("exit 0", 2), kWorkerError, "after 2 restarts: exited with status 0"));
  ASSERT_EQ(run.exits.size(), 3);
  EXPECT_EQ(run.exits[0].identity, run.exits[2].identity);
  EXPECT_TRUE(run.exits[1].will_restart);
  EXPECT_FALSE(run.exits[2].will_restart);
  EXPECT_THAT(run.back_offs, ElementsAre(0, 1));
}

TEST(Supervisor, GoodWorkForgivesEarlierCrashesEvenInTheLastLife) {
  SupervisedScript run;
  // It exits with 3 if it is told that it may be restarted.
  EXPECT_TRUE(Fails(run.Run(R"([ "$2" = --will-restart ] && exit 3)", 2, {2, 3}), kWorkerError,
                    "after 2 restarts: exited with status 3"));
  EXPECT_THAT(run.back_offs, ElementsAre(0, 1, 0, 0, 1));
  EXPECT_TRUE(run.exits.at(2).will_restart_if_worked_well);
}

TEST(Supervisor, WithNoRestartsGoodWorkEarnsNone) {
  SupervisedScript run;
  EXPECT_TRUE(Fails(run.Run("exit 3", 0, {0}), kWorkerError, "after 0 restarts"));
  ASSERT_EQ(run.exits.size(), 1);
  EXPECT_FALSE(run.exits[0].will_restart || run.exits[0].will_restart_if_worked_well);
}

TEST(Supervisor, DoesNotBackOffFromSigkill) {
  SupervisedScript run;
  EXPECT_TRUE(Fails(run.Run("kill -9 $$", 2), kWorkerError, "after 2 restarts: killed"));
  EXPECT_TRUE(run.back_offs.empty());
}

TEST(Supervisor, TheDefaultRestartsOutlastEightSecondsAndNoneOutlastsItsPosition) {
  Duration total = {};
  for (int i = 0; i < SupervisorOptions().max_restarts; ++i) total += RestartBackOff(i);
  EXPECT_GT(ToSeconds(total), 8);
  EXPECT_LT(ToSeconds(RestartBackOff(INT32_MAX)), 60);
}

TEST(Supervisor, ClosingEndsABackOffAndSaysThatNoReplacementComes) {
  std::vector<WorkerExit> exits;
  std::atomic<bool> backing_off = false;
  Supervisor supervisor({.command = {"sh", "-c", "exit 3"},
                         .on_exit =
                             [&](const WorkerExit& exit) {
                               exits.push_back(exit);
                               return ExitAnswer();
                             },
                         .back_off =
                             [&](int /*restarts*/) {
                               backing_off = true;
                               return std::chrono::hours(1);
                             }});
  WaitUntil([&] { return backing_off.load(); });
  supervisor.Close();
  ASSERT_EQ(exits.size(), 2);
  EXPECT_TRUE(exits[1].on_purpose);
  EXPECT_FALSE(exits[1].will_restart);
}

TEST(Supervisor, DoesNotRestartOneThatFinishedOrWasRefused) {
  for (const int code : {kExitFinished, kExitWithoutRestart}) {
    std::atomic<int> exits = 0;
    Supervisor supervisor(
        {{"sh", "-c", fmt::format("exit {}", code)}, 3, 5, [&](const WorkerExit& exit) {
           ++exits;
           EXPECT_EQ(exit.on_purpose, code == kExitFinished);
           return ExitAnswer{"refused"};
         }});
    EXPECT_EQ(MessageOf(supervisor.Wait()), code == kExitFinished ? "" : "refused");
    EXPECT_EQ(exits, 3);
  }
}

TEST(Supervisor, ReportsAProcessThatCannotBeStarted) {
  std::vector<WorkerExit> exits;
  Supervisor supervisor({{"no-such-program"}, 1, 2, [&](const WorkerExit& exit) {
                           exits.push_back(exit);
                           return ExitAnswer();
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
