#include "absl/cleanup/cleanup.h"
#include "tests/support/collector_rig.h"
#include "tests/support/threaded_daemon.h"

namespace forebay::server {
namespace {

TEST(Domains, OneThreadAtATimeIsInADomainWhileTwoBecomeOne) {
  constexpr int kJobs = 2000;
  ThreadedRuntime runtime(1);
  const std::vector<DomainPtr> domains = {runtime.MakeDomain(), runtime.MakeDomain()};
  // Plain numbers, which only their domain guards. Both guard the last, once they are merged.
  std::array<int, 3> counts = {};
  std::array<bool, 2> merged = {};
  std::atomic<int> after_merging = 0;
  const auto job = [&](int which) {
    ++counts[which];
    if (!merged[which]) return;
    ++counts[2];
    ++after_merging;
  };
  const auto use = [&](int which) {
    for (int i = 0; i < kJobs; ++i) {
      domains[which]->Post(std::bind_front(job, which));
      domains[which]->Wake(std::bind_front(job, which));
      domains[which]->Run(std::bind_front(job, which));
      if (which != 0 || i != kJobs / 2) continue;
      DomainLock both(domains);
      both.Merge();
      merged = {true, true};
    }
  };
  RunSideBySide({std::bind_front(use, 0), std::bind_front(use, 1)});
  runtime.Stop();
  EXPECT_THAT(counts, ElementsAre(3 * kJobs, 3 * kJobs, after_merging.load()));
}

TEST(Domains, ABusyTableHoldsUpItsOwnCallsAndNoOthers) {
  const TempFolder folder;
  ThreadedDaemon daemon(folder, {.io_threads = 1});
  daemon.CreateTable("capacity: 10", "busy");
  daemon.Write(0, 5, "busy");
  std::optional<DomainLock> busy(std::in_place,
                                 std::vector{Must(daemon.catalog().DomainOfTable("busy"))});
  const auto held = daemon.Open("Sample", SampleOfTable(1, "busy"));
  const auto whole_status = daemon.Open("GetStatus", v1::GetStatusRequest());

  daemon.CreateTable("capacity: 10");
  daemon.Write(0, 5);
  EXPECT_EQ(daemon.Ask<v1::Batch>("Sample", SampleOfTable(3)).shape(0), 3);
  daemon.Ask<v1::ServerStatus>("GetStatus", Proto<v1::GetStatusRequest>("brief: true"));
  daemon.Ask<v1::Empty>("DeleteTable", Proto<v1::TableName>("table: 't'"));
  EXPECT_EQ(Must(daemon.catalog().FindTable("busy"))->totals().sampled, 0);

  busy.reset();
  Must(held->Await());
  Must(whole_status->Await());
}

// Sends steps of one env until the daemon ends the call, or it has sent enough.
void FeedCollector(ThreadedDaemon& daemon, const std::string& collector) {
  const auto call =
      daemon.Open("Work", Proto<v1::WorkRequest>("hello {collector: '" + collector + "'}"));
  call->Write(Proto<v1::WorkRequest>("ready {}"));
  const Batch step =
      Must(Batch::FromArrays({1, 1}, {Array::Of(column::kReward, std::array{1.0F}, {1}),
                                      Array::Of(column::kTerminated, std::array{true}, {1}),
                                      Array::Of(column::kTruncated, std::array{false}, {1})}));
  auto progress = Proto<v1::WorkRequest>("progress {chunks {policy_versions: -1}}");
  EncodeBatch(step, *progress.mutable_progress()->mutable_chunks(0)->mutable_frames());
  int64_t sent = 0;
  for (v1::WorkResponse response; sent < 20 && call->Read(response);) {
    for (; sent < std::min<int64_t>(response.orders().step_limit(), 20); ++sent)
      call->Write(progress);
  }
  call->Write(Proto<v1::WorkRequest>("goodbye {}"));
  Must(call->Await());
}

TEST(Domains, CollectorsJoinTablesWhileThoseAreSampledDeletedAndSaved) {
  constexpr int kRounds = 8;
  const TempFolder folder;
  ThreadedDaemon daemon(folder);
  std::atomic<bool> done = false;
  const auto collect = [&] {
    for (int round = 0; round < kRounds; ++round) {
      daemon.CreateTable("capacity: 100", "a");
      daemon.CreateTable("capacity: 100", "b");
      const auto waiting = daemon.Open("Sample", SampleOfTable(4, "b"));
      daemon.Ask<v1::CollectorStatus>(
          "CreateCollector", Proto<v1::CreateCollectorRequest>(
                                 "collector: 'c' options {mode: 'async' tables: ['a', 'b']}"));
      RunSideBySide({[&] { FeedCollector(daemon, "c"); }, [&] { FeedCollector(daemon, "c"); }});
      Must(waiting->Await());
      for (const std::string table : {"table: 'a'", "table: 'b'"})
        EXPECT_EQ(daemon.Ask<v1::TableStatus>("GetTable", Proto<v1::TableName>(table)).size(), 40);
      daemon.Ask<v1::Empty>("DeleteCollector", Proto<v1::CollectorName>("collector: 'c'"));
      daemon.Ask<v1::Empty>("DeleteTable", Proto<v1::TableName>("table: 'a'"));
      daemon.Ask<v1::Empty>("DeleteTable", Proto<v1::TableName>("table: 'b'"));
    }
  };
  const auto sample = [&] {
    v1::SampleRequest request = SampleOfTable(4, "a");
    request.set_timeout(0.001);
    while (!done) {
      EXPECT_THAT(
          daemon.Open("Sample", request)->Await().code(),
          ::testing::AnyOf(StatusCode::kOk, StatusCode::kNotFound, StatusCode::kDeadlineExceeded));
      daemon.Open("Sample", request)->Cancel();
    }
  };
  const auto save_and_describe = [&] {
    while (!done) {
      daemon.Ask<v1::CheckpointResponse>("Checkpoint", v1::CheckpointRequest());
      EXPECT_LE(daemon.Describe().tables_size(), 2);
    }
  };
  RunSideBySide({[&] {
                   const absl::Cleanup end = [&] { done = true; };
                   collect();
                 },
                 sample, save_and_describe});
}

TEST(Domains, AnEventLooksAtEveryWorkerOnlyIfTheyAreFew) {
  Rig rig;
  Table& table = rig.AddTable("t", "capacity: 10000");
  rig.Start("mode: 'async' tables: 't'");
  rig.AddWorkers(100);
  for (Rig::FakeWorker& worker : rig.workers) worker.Step(1);
  EXPECT_EQ(table.size(), 0);
  rig.Pass(0.001);
  EXPECT_EQ(table.size(), 100);
}

}  // namespace
}  // namespace forebay::server
