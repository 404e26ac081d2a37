#include <sys/wait.h>

#include <csignal>
#include <future>
#include <map>
#include <set>

#include "tests/support/cluster.h"

namespace forebay {
namespace {

// The collector's options, and the fault.
class FailingWorker : public ::testing::TestWithParam<std::tuple<const char*, const char*>> {};

TEST_P(FailingWorker, IsReportedInItsOwnWordsAndReplacedWhileTheOthersGoOn) {
  const auto [options, fault] = GetParam();
  Cluster cluster;
  const Collector collector =
      cluster.AddCollector(fmt::format("num_workers: 3 frames_per_batch: 9 {}", options));
  cluster.Work(3, ScriptedEnv(fmt::format("{}=5@1 length=1000 delay=1000", fault),
                              {"--seed", "1", "--max-restarts", "1000"}));

  std::map<int64_t, int64_t> id_by_seed;
  std::set<int64_t> seeds_of_the_failing;
  while (seeds_of_the_failing.size() < 2 || id_by_seed.size() < seeds_of_the_failing.size() + 2) {
    const Batch batch = NextBatch(collector);
    const Ints origin = Integers(batch, "observation/id");
    const Ints ids = Integers(batch, column::kTrajId);
    for (int64_t row = 0; row < batch.rows(); ++row) {
      if (ids[row] < 0) continue;
      const int64_t seed = origin[4 * row + 3];
      ASSERT_EQ(id_by_seed.emplace(seed, ids[row]).first->second, ids[row]);
      if (origin[4 * row] == 1) seeds_of_the_failing.insert(seed);
    }
    ASSERT_THAT(Integers(batch, column::kDone), Each(0));
  }
  Ints ids;
  for (const auto& [seed, id] : id_by_seed) ids.push_back(id);
  EXPECT_THAT(ids, ::testing::UnorderedElementsAreArray(Range(0, std::ssize(ids))));
  const bool killed = std::string(fault) == "kill";
  EXPECT_THAT(cluster.AwaitWarning("worker 1"),
              HasSubstr(killed ? "SIGKILL" : "the arm fell off\n  \\x1b[31m\\xff"));
}

INSTANTIATE_TEST_SUITE_P(EveryMode, FailingWorker,
                         ::testing::Combine(::testing::Values("", "mode: 'async'",
                                                              "preemptive_threshold: 0.7"),
                                            ::testing::Values("fail", "kill")));

TEST(Failures, WithNoWorkerLeftTheTrainerGetsTheFramesAndThenTheError) {
  Cluster cluster;
  const Collector collector = cluster.AddCollector("num_workers: 1 frames_per_batch: 10");
  Subprocess& workers = cluster.Work(1, ScriptedEnv("fail=5", {"--max-restarts", "1"}));
  EXPECT_EQ(RealFrames(NextBatch(collector)), 4);
  EXPECT_EQ(RealFrames(NextBatch(collector)), 4);
  EXPECT_TRUE(Fails(collector.Next({.wait = kPatient}), kWorkerError, "the arm fell off"));
  EXPECT_EQ(workers.Wait()->code, 1);
}

TEST(Failures, ReachATrainerThatOnlySamples) {
  for (const auto& [options, script] :
       {std::pair("", "refuse=1"), {"on_worker_failure: 'raise'", "refuse=1@1 delay=1000"}}) {
    Cluster cluster;
    const Table table = cluster.AddTable("capacity: 1000000 min_size: 1000000");
    const Collector collector =
        cluster.AddCollector(fmt::format("mode: 'async' tables: 'replay' {}", options));
    cluster.Work(2, ScriptedEnv(script));
    EXPECT_TRUE(
        Fails(Must(table.Samples(1)).Next(kPatient), kWorkerError, "no licence for the simulator"));
    cluster.AwaitWarning("no licence");
  }
}

TEST(Failures, AWorkerThatATableRefusesTellsWaitingSamplersWhy) {
  Cluster cluster(FOREBAY_PROGRAM, "memory_limit = 1073741824");
  const Table table = cluster.AddTable("capacity: 1000000");
  const Collector collector = cluster.AddCollector("mode: 'async' tables: 'replay'");
  auto sample = std::async([&] { return table.Sample(1, {.wait = kPatient}); });
  const Finished work = RunToEnd(cluster.WorkCommand(1, ScriptedEnv("padding=28224")));
  EXPECT_EQ(work.exit.code, 1);
  EXPECT_THAT(work.output, HasSubstr("memory_limit allows 1073741824"));
  EXPECT_TRUE(Fails(sample.get(), StatusCode::kResourceExhausted, "needs 56607250907 bytes"));
}

TEST(Failures, WorkersEndWithTheirParentEvenIfHungOrFrozen) {
  for (const int signal : {SIGKILL, SIGTERM}) {
    Cluster cluster;
    const Collector collector =
        cluster.AddCollector("num_workers: 3 frames_per_batch: 30 preemptive_threshold: 0.1");
    Subprocess& parent = cluster.Work(3, ScriptedEnv("hang=1@0"));
    NextBatch(collector);
    const v1::CollectorStatus status = Must(collector.GetStatus());
    kill(static_cast<pid_t>(status.workers(1).pid()), SIGSTOP);
    parent.Signal(signal);
    EXPECT_EQ(parent.Wait()->ok(), signal == SIGTERM);
    for (const v1::WorkerStatus& worker : status.workers())
      WaitUntil([&] { return !IsRunning(worker.pid()); });
    WaitUntil([&] {
      return Must(collector.GetStatus()).workers(2).state() ==
             (signal == SIGTERM ? "left" : "dead");
    });
  }
}

TEST(Failures, AHungWorkerEndsWithItsCollector) {
  Cluster cluster;
  const Collector collector =
      cluster.AddCollector("num_workers: 1 frames_per_batch: 2 preemptive_threshold: 0.5");
  Subprocess& workers = cluster.Work(1, ScriptedEnv("hang=2"));
  NextBatch(collector);
  Must(cluster.client().DeleteCollector("train"));
  EXPECT_TRUE(workers.Wait()->ok());
}

TEST(Failures, WhenTheDaemonGoesEveryoneIsToldItIsUnavailable) {
  for (const int signal : {SIGKILL, SIGTERM}) {
    Cluster cluster;
    const Table empty = cluster.AddTable("capacity: 10", "empty");
    const Table full = cluster.AddTable("capacity: 10 samples_per_insert: 1 tolerance: 0", "full");
    const Collector collector = cluster.AddCollector("num_workers: 1 frames_per_batch: 1");
    Subprocess& workers = cluster.Work(1, ScriptedEnv(""));
    NextBatch(collector);
    Must(full.Extend(NumberedRows(0, {5})));
    auto write = std::async([&] { return full.Extend(NumberedRows(0, {5})); });
    auto sample = std::async([&] { return empty.Sample(1); });
    SampleStream samples = Must(empty.Samples(1));
    WaitUntil([&] {
      return Must(full.GetStatus()).waiting_writers() +
                 Must(empty.GetStatus()).waiting_samplers() ==
             3;
    });

    cluster.daemon().process().Signal(signal);
    EXPECT_TRUE(Fails(write.get(), StatusCode::kUnavailable, cluster.daemon().address()));
    EXPECT_TRUE(Fails(sample.get(), StatusCode::kUnavailable, cluster.daemon().address()));
    EXPECT_TRUE(Fails(samples.Next(), StatusCode::kUnavailable, cluster.daemon().address()));
    EXPECT_EQ(workers.Wait()->code, 1);
    cluster.daemon().process().Wait();
  }
}

TEST(Failures, AFrozenDaemonIsUnavailableOnceATimeoutHasPassed) {
  Cluster cluster;
  const Table table = cluster.AddTable("capacity: 10");
  Subprocess& daemon = cluster.daemon().process();
  daemon.Signal(SIGSTOP);
  siginfo_t stopped;
  waitid(P_PID, daemon.pid(), &stopped, WSTOPPED | WNOWAIT);
  EXPECT_TRUE(
      Fails(table.Sample(1, {.wait = {0}}), StatusCode::kUnavailable, "did not answer in time"));
  daemon.Signal(SIGCONT);
  EXPECT_EQ(Must(table.Size()), 0);
}

TEST(Failures, AForkedChildIsToldToSpawnAndTheParentIsUnharmed) {
  Cluster cluster;
  const Table table = cluster.AddTable("capacity: 10");
  Must(table.Extend(NumberedRows(0, {5})));
  std::optional<SampleStream> samples = Must(table.Samples(1, {.prefetch = 1}));
  Must(samples->Next(kPatient));
  const pid_t child = fork();
  if (child == 0) {
    const bool told = Fails(table.Size(), StatusCode::kFailedPrecondition, "spawn") &&
                      Fails(samples->Next(), StatusCode::kFailedPrecondition, "spawn") &&
                      Fails(Client::Connect(cluster.daemon().address()),
                            StatusCode::kFailedPrecondition, "spawn");
    samples.reset();
    _exit(told ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(AreNumberedRows(*Must(samples->Next(kPatient))));
}

}  // namespace
}  // namespace forebay
