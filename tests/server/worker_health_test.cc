#include "tests/support/collector_rig.h"

namespace forebay::server {
namespace {

constexpr char kSupervised[] = "identity: 'a' pid: 7 supervised: true will_restart: true";

v1::ReportWorkerExitResponse ReportExit(Rig& rig, const std::string& rest) {
  return rig.collector->OnExitReport(
      Proto<v1::ReportWorkerExitRequest>("identity: 'a' cause: 'SIGSEGV' " + rest));
}

TEST(ExpectedWorkers, OneThatDiesBeforeItsHelloIsToldOfAndTheOthersAreWaitedFor) {
  Rig rig;
  rig.Start("num_workers: 2 frames_per_batch: 4");
  Must(rig.collector->Expect({"a", "b"}));
  ReportExit(rig, "pid: 7");
  EXPECT_THAT(rig.LastWarning(), HasSubstr("SIGSEGV, before it had connected"));
  EXPECT_THAT(rig.States(), ElementsAre("dead", "starting"));
  EXPECT_FALSE(rig.Next());
  Rig::FakeWorker& late = rig.AddWorker(std::nullopt, "identity: 'b'");
  EXPECT_FALSE(rig.Next());
  late.Step(2);
  EXPECT_THAT(Integers(rig.Next().value(), column::kMask), ElementsAre(0, 0, 1, 1));
  EXPECT_EQ(rig.Describe().workers(1).restarts(), 0);
}

TEST(ExpectedWorkers, AreNotWaitedForOnceTheirSupervisorHasGone) {
  Rig rig;
  rig.Start("num_workers: 2 frames_per_batch: 4");
  Must(rig.collector->Expect({"a", "b"}));
  ReportExit(rig, "pid: 7");
  rig.Pass(120);
  EXPECT_TRUE(Fails(rig.TryNext(), kWorkerError, "no worker is left"));
}

TEST(ExpectedWorkers, TheFirstRoundGivesUpOnOneThatHangsOrIsNeverStarted) {
  for (const bool started : {false, true}) {
    Rig rig;
    rig.Start("num_workers: 2 frames_per_batch: 4 stall_timeout: 10");
    Must(rig.collector->Expect({"a", "b"}));
    Rig::FakeWorker& other = rig.AddWorker(std::nullopt, "identity: 'b'");
    rig.Pass(69);
    rig.Next();
    EXPECT_EQ(other.credit(), 0);
    started ? rig.Pass(1) : void(ReportExit(rig, "pid: 0"));
    EXPECT_THAT(rig.LastWarning(),
                HasSubstr(started ? "worker 0 has not connected within 70 s" : "worker 0 died"));
    EXPECT_THAT(rig.States(), ElementsAre("dead", "idle"));
    rig.Next();
    EXPECT_EQ(other.credit(), 2);
  }
}

TEST(ExpectedWorkers, GiveWayToOthersAndUseUpNoSeed) {
  Rig rig;
  rig.Start("num_workers: 2 frames_per_batch: 4");
  EXPECT_TRUE(Fails(rig.collector->Expect({"a", "b", "c"}), StatusCode::kFailedPrecondition,
                    "no room for 3 more"));
  Must(rig.collector->Expect({"a", "b"}));
  ReportExit(rig, "pid: 7 on_purpose: true");
  EXPECT_THAT(rig.States(), ElementsAre("left", "starting"));
  rig.Pass(1);
  Must(rig.collector->Expect({"c", "d"}));
  EXPECT_EQ(rig.collector->warnings().end(), 1);
  EXPECT_THAT(rig.LastWarning(), HasSubstr("worker 1 lost its place"));
  EXPECT_EQ(rig.AddWorker(std::nullopt, "identity: 'd'").index(), 1);
  EXPECT_EQ(rig.AddWorker(std::nullopt, "identity: 'c'").index(), 0);
  ReportExit(rig, "pid: 7");
  EXPECT_EQ(rig.Describe().worker_failures(), 0);
  EXPECT_EQ(rig.Describe().workers(0).restarts() + rig.Describe().workers(1).restarts(), 0);
}

TEST(WorkerHealth, WaitingForTheTrainerIsNotStalling) {
  Rig rig;
  rig.Start("num_workers: 2 frames_per_batch: 4 stall_timeout: 10");
  rig.AddWorkers(2);
  rig.Pass(1000);
  rig.Next();
  rig.workers[0].Step(2);
  rig.Pass(9.9);
  EXPECT_THAT(MessageOf(rig.collector->Timeout()), HasSubstr("waits for worker 1"));
  EXPECT_FALSE(rig.Next());
  rig.Pass(0.1);
  EXPECT_THAT(rig.States(), ElementsAre("idle", "stalled"));
  EXPECT_THAT(rig.LastWarning(), AllOf(HasSubstr("worker 1"), HasSubstr("is stalled")));
  EXPECT_THAT(Integers(rig.Next().value(), column::kMask), ElementsAre(1, 1, 0, 0));

  rig.Next();
  rig.workers[1].Step(1);
  EXPECT_THAT(rig.States(), Each("running"));
}

TEST(WorkerHealth, AStoppedWorkerStallsIfItIsSilentOrStuckInAStep) {
  for (const auto& [answer, state] : {std::pair("", "stalled"),
                                      {"stop_answered: 1 step_in_progress: true", "stalled"},
                                      {"stop_answered: 1", "idle"}}) {
    Rig rig;
    rig.Start("num_workers: 2 frames_per_batch: 4 preemptive_threshold: 0.5 stall_timeout: 10");
    rig.AddWorkers(2);
    rig.Next();
    rig.workers[0].Step(2);
    rig.workers[1].Send(Proto<v1::Progress>(answer));
    rig.Pass(10);
    EXPECT_THAT(rig.States(), ElementsAre("idle", state)) << answer;
  }
}

TEST(WorkerHealth, AStallThatPassedIsNoFailureWhenTheWorkerLeaves) {
  Rig rig;
  rig.Start("mode: 'async' frames_per_batch: 4 stall_timeout: 10");
  rig.AddWorker();
  rig.Pass(10);
  rig.workers[0].Step(4);
  rig.workers[0].SayGoodbye();
  EXPECT_TRUE(rig.Next());
  EXPECT_FALSE(rig.Next());
}

TEST(WorkerHealth, ARoundThatGoesOnWithoutAWorkerThatLeftSaysSoOnce) {
  Rig rig;
  rig.Start("num_workers: 2 frames_per_batch: 2");
  rig.AddWorkers(2);
  for (int round = 0; round < 3; ++round) {
    rig.Next();
    if (round == 0) rig.workers[1].SayGoodbye();
    rig.workers[0].Step(1);
    EXPECT_TRUE(rig.Next());
  }
  EXPECT_EQ(rig.collector->warnings().end(), 1);
  EXPECT_THAT(rig.LastWarning(), HasSubstr("has left"));
  EXPECT_EQ(rig.Describe().worker_failures(), 0);
}

TEST(WorkerHealth, NewWeightsRescueARoundWhoseOwnKilledItsWorkers) {
  Rig rig;
  rig.Start("num_workers: 1 frames_per_batch: 2");
  rig.AddWorker();
  Must(rig.collector->Publish(nullptr, {}));
  rig.Next();
  rig.workers[0].SayGoodbye("NaN");
  Must(rig.collector->Publish(nullptr, {}));
  rig.AddWorker().Step(2);
  EXPECT_THAT(Integers(*rig.Next(), column::kPolicyVersion), Each(2));
}

TEST(WorkerHealth, TheFirstRoundGivesUpOnAnEnvThatNeverStarts) {
  Rig rig;
  rig.Start("num_workers: 2 frames_per_batch: 4 stall_timeout: 10");
  rig.AddWorker();
  rig.Join();
  EXPECT_THAT(rig.States(), ElementsAre("idle", "starting"));
  rig.Pass(10);
  rig.Next();
  EXPECT_EQ(rig.workers[0].credit(), 2);
}

TEST(WorkerHealth, TheSupervisorsReportNamesTheCauseOnceInEitherOrder) {
  for (const bool report_first : {false, true}) {
    Rig rig;
    rig.Start("mode: 'async' frames_per_batch: 4");
    rig.AddWorker(std::nullopt, kSupervised);
    if (!report_first) rig.workers[0].LoseConnection();
    ReportExit(rig, "pid: 7 will_restart: true");
    rig.Pass(5);
    EXPECT_EQ(rig.Describe().worker_failures(), 1);
    EXPECT_THAT(rig.LastWarning(), HasSubstr("died: SIGSEGV"));
    EXPECT_TRUE(rig.TryNext().ok());
    ReportExit(rig, "pid: 8");
    EXPECT_TRUE(Fails(rig.TryNext(), kWorkerError, "no worker is left"));
  }
}

TEST(WorkerHealth, OnlyTenSecondsOfWorkEarnAnotherRestart) {
  struct Life {
    double starting, working, hanging;
    bool sends, worked_well;
  };
  for (const Life& life :
       {Life{0, 10, 0, true, true}, Life{0, 9, 0, true, false}, Life{20, 1, 0, true, false},
        Life{0, 1, 20, true, false}, Life{0, 1, 100, true, false}, Life{0, 10, 100, true, true},
        Life{0, 20, 0, false, false}}) {
    Rig rig;
    rig.Start("mode: 'async' frames_per_batch: 400");
    Rig::FakeWorker& worker = rig.Join(std::nullopt, kSupervised);
    rig.Pass(life.starting);
    worker.SendReady(worker.ReadyMessage());
    EXPECT_FALSE(rig.Next());
    rig.Pass(life.working);
    if (life.sends) worker.Step(1);
    rig.Pass(life.hanging);
    worker.LoseConnection();
    EXPECT_EQ(ReportExit(rig, "pid: 7 will_restart_if_worked_well: true").worked_well(),
              life.worked_well);
    // Its frame comes before any error.
    if (life.sends) Must(rig.TryNext());
    EXPECT_EQ(rig.TryNext().ok(), life.worked_well);
  }
}

TEST(WorkerHealth, APauseOfTheDaemonStallsOnlyThoseThatStaySilentAfterIt) {
  Rig rig;
  rig.Start("num_workers: 2 frames_per_batch: 40");
  rig.AddWorkers(2);
  EXPECT_FALSE(rig.Next());
  rig.Pass(1);
  rig.scheduler.SetTime(rig.scheduler.now() + std::chrono::minutes(5));
  rig.Pass(1);
  rig.workers[0].Step(1);
  EXPECT_EQ(rig.Describe().worker_failures(), 0);
  rig.Pass(1);
  EXPECT_THAT(rig.States(), ElementsAre("running", "stalled"));
}

TEST(WorkerHealth, AReplacementIsNotWaitedForForEver) {
  for (const bool promised : {false, true}) {
    Rig rig;
    rig.Start("mode: 'async' frames_per_batch: 4 stall_timeout: 10");
    rig.AddWorker(std::nullopt, kSupervised).LoseConnection();
    if (promised) ReportExit(rig, "pid: 7 will_restart: true");
    rig.Pass(promised ? 69.5 : 0.5);
    EXPECT_TRUE(rig.TryNext().ok());
    rig.Pass(0.5);
    EXPECT_TRUE(Fails(rig.TryNext(), kWorkerError, promised ? "SIGSEGV" : "connection was lost"));
    rig.AddWorker();
    EXPECT_TRUE(rig.TryNext().ok());
  }
}

TEST(WorkerHealth, ASchedulersReplacementIsWaitedForWithoutAReportUntilItGivesUp) {
  for (const bool gives_up : {false, true}) {
    Rig rig;
    rig.Start("mode: 'async' frames_per_batch: 4 stall_timeout: 10");
    rig.AddWorker(std::nullopt, std::string(kSupervised) + " attempt: 1 replaced_if_lost: true")
        .LoseConnection();
    rig.Pass(1);
    EXPECT_THAT(rig.LastWarning(), HasSubstr("died: its connection was lost"));
    rig.Pass(68);
    EXPECT_TRUE(rig.TryNext().ok());
    gives_up ? void(ReportExit(rig, "pid: 0")) : rig.Pass(1);
    EXPECT_TRUE(Fails(rig.TryNext(), kWorkerError, "no worker is left"));
    EXPECT_THAT(rig.LastWarning(), ::testing::EndsWith(gives_up ? "died: SIGSEGV" : "was lost"));
  }
}

TEST(ExpectedWorkers, OneThatStillSeemsConnectedNeedsNoRoomForItsReplacement) {
  Rig rig;
  rig.Start("num_workers: 1 frames_per_batch: 4");
  rig.AddWorker(std::nullopt, kSupervised);
  EXPECT_TRUE(Fails(rig.collector->Expect({"b"}), StatusCode::kFailedPrecondition, "no room"));
  Must(rig.collector->Expect({"a"}));
  EXPECT_EQ(rig.AddWorker(std::nullopt, kSupervised).index(), 0);
  EXPECT_EQ(rig.Describe().workers(0).identity(), "a");
}

TEST(WorkerHealth, AnIndexIsKeptForItsReplacement) {
  Rig rig;
  rig.Start("mode: 'async' frames_per_batch: 4 num_workers: 2");
  rig.AddWorker(std::nullopt, kSupervised).SayGoodbye("oops");
  EXPECT_EQ(rig.AddWorker().index(), 1);
  EXPECT_EQ(rig.AddWorker(std::nullopt, kSupervised).index(), 0);
  EXPECT_EQ(rig.Describe().workers(0).restarts(), 1);
  EXPECT_TRUE(Fails(rig.collector->Join({}, rig.workers[0]), StatusCode::kFailedPrecondition,
                    "already has its 2 workers"));
}

TEST(WorkerHealth, RaiseFailsOneCallAndLosesNoBatch) {
  Rig rig;
  rig.Start("num_workers: 2 frames_per_batch: 4 on_worker_failure: 'raise'");
  rig.AddWorkers(2);
  rig.Next();
  rig.workers[0].Step(2);
  rig.workers[1].SayGoodbye("Traceback\nValueError");
  EXPECT_TRUE(Fails(rig.TryNext(), kWorkerError, "Traceback\n  ValueError"));
  EXPECT_TRUE(rig.Next());
}

TEST(WorkerHealth, ABadMessageDismissesItsWorkerAndKeepsNothingOfIt) {
  const std::pair<std::function<void(v1::Chunk&)>, const char*> faults[] = {
      {[](v1::Chunk& c) { c.mutable_frames()->mutable_columns(0)->mutable_data()->pop_back(); },
       "has 3 bytes"},
      {[](v1::Chunk& c) { c.mutable_frames()->mutable_columns()->RemoveLast(); },
       "\"tag\" is missing"},
      {[](v1::Chunk& c) { c.add_policy_versions(0); }, "a version for each"},
      {[](v1::Chunk& c) { c.set_policy_versions(0, 1); }, "never published"},
      {[](v1::Chunk& c) { (*c.mutable_env_returns())[1] = 0; }, "env return for frame 1"},
      {[](v1::Chunk&) {}, "3 steps with credit for 2"}};
  for (const auto& [spoil, error] : faults) {
    Rig rig;
    rig.Start("mode: 'async' frames_per_batch: 2");
    Rig::FakeWorker& worker = rig.AddWorker();
    v1::Progress progress = worker.Steps(2);
    progress.MergeFrom(worker.Steps(1));
    spoil(*progress.mutable_chunks(1));
    worker.Send(progress);
    EXPECT_TRUE(IsInvalid(worker.dismissal(), error));
    EXPECT_EQ(rig.Describe().workers(0).frames(), 0);
  }
}

TEST(WorkerHealth, AWorkerThatDiffersFromTheOthersIsRefusedAndItsPlaceStaysOpen) {
  Rig rig;
  rig.Start("num_workers: 2 frames_per_batch: 4");
  rig.AddWorker(1);
  EXPECT_TRUE(IsInvalid(rig.AddWorker().dismissal(), "no num_envs but the first had num_envs 1"));
  for (const auto& [name, error] :
       {std::pair("more", "the extra column \"more\""), {"collector/step", "keeps that name"}}) {
    Rig::FakeWorker& worker = rig.Join(1);
    v1::Ready ready = worker.ReadyMessage();
    *ready.add_columns() = Proto<v1::Tensor>(fmt::format("name: '{}' dtype: DTYPE_INT64", name));
    worker.SendReady(ready);
    EXPECT_TRUE(IsInvalid(worker.dismissal(), error));
  }
  rig.Next();
  EXPECT_EQ(rig.workers[0].credit(), 2);
  EXPECT_EQ(rig.AddWorker(1).index(), 1);
}

TEST(WorkerHealth, OneThatHasLeftBindsTheNextOnlyIfItSentFrames) {
  for (const bool sent : {false, true}) {
    Rig rig;
    rig.Start("num_workers: 1 frames_per_batch: 2");
    Rig::FakeWorker& first = rig.AddWorker(1);
    if (sent) {
      rig.Next();
      first.Step(2);
    }
    first.SayGoodbye();
    for (const int envs : {1, 2}) {
      Rig::FakeWorker& next = rig.Join(envs);
      v1::Ready ready = next.ReadyMessage();
      if (envs == 1) *ready.add_columns() = Proto<v1::Tensor>("name: 'more' dtype: DTYPE_INT64");
      next.SendReady(ready);
      EXPECT_THAT(rig.States(), ElementsAre(sent ? "dead" : "idle"));
      if (!sent) next.SayGoodbye();
    }
  }
}

}  // namespace
}  // namespace forebay::server
