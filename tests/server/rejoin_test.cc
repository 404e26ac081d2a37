// Workers that lose their connection, and collectors that come back from a checkpoint.

#include "tests/support/collector_rig.h"
#include "tests/support/table_rig.h"

namespace forebay::server {
namespace {

Rig::FakeWorker& AddReconnecting(Rig& rig, std::optional<int> num_envs = std::nullopt) {
  return rig.AddWorker(num_envs, fmt::format("identity: 'w{}' attempt: 5", rig.workers.size()));
}

// Of the real frames.
Ints StepsTaken(const Batch& batch) {
  const Ints tags = Integers(batch, "tag");
  const Ints mask = Integers(batch, column::kMask);
  Ints steps;
  for (size_t row = 0; row < mask.size(); ++row) {
    if (mask[row] != 0) steps.push_back(tags[3 * row + 2]);
  }
  return steps;
}

v1::Episodes EpisodesSince(const Rig& rig, int64_t cursor) {
  v1::Episodes episodes;
  rig.collector->episode_tracker().ListEpisodes(cursor, episodes);
  return episodes;
}

TEST(Rejoin, AWorkerThatIsBackAtOnceGoesOnWithItsEpisodeUnremarked) {
  for (const bool noticed : {true, false}) {
    Rig rig;
    Table& table = rig.AddTable("replay", "capacity: 100");
    rig.Start("mode: 'async' tables: 'replay'");
    Rig::FakeWorker& worker = AddReconnecting(rig);
    worker.Step(2);
    worker.Steps(2);
    if (noticed) worker.LoseConnection();
    rig.Pass(0.5);
    EXPECT_TRUE(Must(worker.Rejoin()));
    EXPECT_EQ(worker.sent(), 2);
    worker.Step(1);
    rig.Pass(30);
    EXPECT_EQ(Distinct(SampleOf(table, 9, "episodes: true"), column::kStep),
              (std::set<Ints>{{0, 1, 2}}));
    EXPECT_EQ(rig.LastWarning(), "");
    EXPECT_EQ(rig.Describe().workers(0).restarts(), 0);
  }
}

TEST(Rejoin, OneThatIsLongAwayIsToldOfAndGivenUpOnButMayStillGoOn) {
  Rig rig;
  rig.Start("num_workers: 1 frames_per_batch: 2");
  Rig::FakeWorker& worker = AddReconnecting(rig);
  worker.LoseConnection();
  rig.Pass(1);
  EXPECT_THAT(rig.LastWarning(), HasSubstr("its connection was lost"));
  EXPECT_TRUE(rig.collector->FatalError().ok());
  rig.Pass(10);
  EXPECT_TRUE(Fails(rig.collector->FatalError(), kWorkerError, "no worker is left"));
  EXPECT_TRUE(Must(worker.Rejoin()));
  EXPECT_TRUE(rig.collector->FatalError().ok());
}

TEST(Rejoin, ABatchWaitsForASecondForAWorkerThatMayBeBack) {
  for (const char* options :
       {"num_workers: 1 frames_per_batch: 4", "mode: 'async' frames_per_batch: 4"}) {
    Rig rig;
    rig.Start(options);
    Rig::FakeWorker& worker = AddReconnecting(rig);
    rig.Next();
    worker.Step(1);
    worker.LoseConnection();
    rig.Pass(0.9);
    EXPECT_FALSE(rig.Next());
    Must(worker.Rejoin());
    worker.Step(1);
    rig.Restart();
    EXPECT_FALSE(rig.Next());
    Must(worker.Rejoin());
    EXPECT_FALSE(rig.Next());
    worker.Step(2);
    EXPECT_THAT(StepsTaken(rig.Next().value()), ElementsAre(0, 1, 2, 3));

    rig.Next();
    worker.Step(1);
    worker.LoseConnection();
    rig.Pass(1);
    EXPECT_THAT(StepsTaken(rig.Next().value()), ElementsAre(4));
  }
}

TEST(Rejoin, AFarPositionIsRefusedAndAddsNone) {
  Rig rig;
  rig.Start("mode: 'async' frames_per_batch: 2");
  EXPECT_THROW(rig.Join(std::nullopt, "attempt: 1 rejoin {index: 65535 session: 's'}"),
               std::runtime_error);
  EXPECT_EQ(rig.Describe().workers_size(), 0);
}

TEST(Rejoin, OneWhosePlaceIsTakenIsToBeRestarted) {
  Rig rig;
  rig.Start("num_workers: 1 frames_per_batch: 2");
  Rig::FakeWorker& first = AddReconnecting(rig);
  first.LoseConnection();
  const Rig::FakeWorker& second = AddReconnecting(rig);
  EXPECT_TRUE(Fails(first.Rejoin(), kWorkerError, "position 0 is no longer this worker's"));
  EXPECT_TRUE(second.connected());
}

TEST(Rejoin, OneThatWasReplacedWhileCutOffEndsForGood) {
  for (const std::string other : {"host: 'b' pid: 1", "host: 'a' pid: 2"}) {
    Rig rig;
    rig.Start("num_workers: 1 frames_per_batch: 2");
    Rig::FakeWorker& first = rig.AddWorker({}, "identity: 'w' attempt: 5 host: 'a' pid: 1");
    first.LoseConnection();
    const Rig::FakeWorker& second = rig.AddWorker({}, "identity: 'w' attempt: 5 " + other);
    EXPECT_TRUE(Fails(first.Rejoin(), StatusCode::kFailedPrecondition, "was replaced"));
    EXPECT_TRUE(second.connected());
  }
}

TEST(Rejoin, ADelayedHelloDoesNotDisplaceALaterOne) {
  Rig rig;
  rig.Start("num_workers: 1 frames_per_batch: 2");
  Rig::FakeWorker& worker = AddReconnecting(rig);
  EXPECT_TRUE(Fails(rig.collector->Join(Proto<v1::Hello>("identity: 'w0' attempt: 4"), worker),
                    StatusCode::kFailedPrecondition, "a later Hello"));
  EXPECT_TRUE(worker.connected());
}

TEST(Rejoin, OneWhoseWeightsTheDaemonCannotReplaceIsToBeRestarted) {
  Rig rig;
  rig.Start("num_workers: 1 frames_per_batch: 2");
  EXPECT_THROW(rig.Join(std::nullopt, "rejoin {policy_version: 3}"), std::runtime_error);
  Must(rig.collector->Publish(nullptr, {}));
  EXPECT_THROW(rig.Join(std::nullopt, "rejoin {policy_version: 3 has_tensors: true}"),
               std::runtime_error);
  EXPECT_TRUE(rig.Join(std::nullopt, "rejoin {policy_version: 3}").connected());
}

TEST(CollectorCheckpoint, ARoundThatAStopCutsShortIsFinishedAfterIt) {
  Rig rig;
  rig.Start("num_workers: 2 frames_per_batch: 8");
  Rig::FakeWorker& fast = AddReconnecting(rig);
  Rig::FakeWorker& slow = AddReconnecting(rig);
  rig.Next();
  fast.Step(4);
  slow.Step(1);
  rig.Restart();
  EXPECT_THAT(rig.States(), Each("starting"));
  EXPECT_TRUE(Must(fast.Rejoin()));
  EXPECT_FALSE(rig.Next());
  EXPECT_TRUE(Must(slow.Rejoin()));
  EXPECT_FALSE(rig.Next());
  EXPECT_EQ(fast.credit(), 0);
  slow.Step(3);
  const Batch batch = rig.Next().value();
  EXPECT_THAT(StepsTaken(batch), ElementsAre(0, 1, 2, 3, 0, 1, 2, 3));
  EXPECT_THAT(Integers(batch, column::kTrajId), ElementsAre(0, 0, 0, 1, 2, 2, 2, 3));
  EXPECT_EQ(rig.LastWarning(), "");
}

TEST(CollectorCheckpoint, BatchesThatWereNotTakenOrNotReceivedAreStillThere) {
  for (const char* options :
       {"num_workers: 1 frames_per_batch: 2", "mode: 'async' frames_per_batch: 2"}) {
    Rig rig;
    rig.Start(options);
    Rig::FakeWorker& worker = AddReconnecting(rig);
    const auto next = [&](int64_t received) {
      return Must(rig.collector->Next("reader", received));
    };
    next(0);
    worker.Step(2);
    const Batch first = next(0).value();
    rig.Next();
    worker.Step(2);
    rig.Restart();
    EXPECT_EQ(Fingerprint(next(0).value()), Fingerprint(first));
    const Batch second = next(1).value();
    EXPECT_THAT(StepsTaken(second), ElementsAre(2, 3));
    EXPECT_THAT(Integers(second, column::kStep), ElementsAre(2, 0));
    EXPECT_TRUE(
        Fails(rig.collector->Next("reader", 0), StatusCode::kFailedPrecondition, "has received 1"));
    EXPECT_EQ(rig.Describe().frames(), 4);
  }
}

TEST(CollectorCheckpoint, AResumedRunRepeatsNeitherItsWarmUpNorItsSeeds) {
  Rig rig;
  rig.AddTable("replay", "capacity: 100");
  rig.Start("mode: 'async' tables: 'replay' init_random_frames: 6");
  Rig::FakeWorker& first = rig.AddWorker();
  first.Step(4);
  first.SayGoodbye();
  const auto tensors = std::make_shared<Batch>(NumberedRows(7, {}));
  Must(rig.collector->Publish(tensors, {{"epsilon", 0.5}}));
  rig.Restart();
  Rig::FakeWorker& second = rig.AddWorker();
  EXPECT_EQ(second.index(), 0);
  EXPECT_EQ(second.incarnation(), 1);
  EXPECT_EQ(second.orders().random_limit, 2);
  const Weights& weights = *second.orders().weights;
  EXPECT_EQ(weights.version, 1);
  EXPECT_EQ(weights.params.at("epsilon"), 0.5);
  EXPECT_EQ(Fingerprint(*weights.tensors), Fingerprint(*tensors));
  EXPECT_EQ(Must(rig.collector->Publish(nullptr, {})), 2);
  EXPECT_EQ(EpisodesSince(rig, 0).episodes_size(), 1);
}

TEST(CollectorCheckpoint, AfterACrashNoIdVersionOrSeedIsUsedAgain) {
  Rig rig;
  rig.AddTable("replay", "capacity: 100");
  rig.Start("mode: 'async' tables: 'replay'");
  Rig::FakeWorker& survivor = AddReconnecting(rig);
  survivor.Step(4);
  int64_t lost_version = 0;
  int64_t cursor = 0;
  rig.Restart([&] {
    survivor.Step(8);
    lost_version = Must(rig.collector->Publish(nullptr, {}));
    cursor = EpisodesSince(rig, 0).cursor();
    EXPECT_EQ(rig.AddWorker().index(), 1);
  });
  EXPECT_GT(Must(rig.collector->Publish(nullptr, {})), lost_version);
  EXPECT_FALSE(Must(survivor.Rejoin()));
  survivor.Step(3);
  const Rig::FakeWorker& newcomer = rig.AddWorker();
  EXPECT_EQ(newcomer.index(), 1);
  EXPECT_GT(newcomer.incarnation(), 0);

  const v1::Episodes episodes = EpisodesSince(rig, cursor);
  ASSERT_EQ(episodes.episodes_size(), 1);
  EXPECT_EQ(episodes.missed(), 0);
  const int64_t id = episodes.episodes(0).traj_id();
  EXPECT_GT(id, 3);
  Table& table = *Must(rig.catalog.FindTable("replay"));
  EXPECT_EQ(Distinct(SampleOf(table, 200, "slice_len: 2"), column::kTrajId),
            (std::set<Ints>{{0, 0}, {id, id}}));
}

TEST(CollectorCheckpoint, TheLeapOfVersionsAfterACrashIsNoLag) {
  Rig rig;
  Must(rig.catalog.id_allocator().StoreWith([](const auto&) { return OkStatus(); }));
  rig.AddTable("replay", "capacity: 100");
  rig.Start("mode: 'async' tables: 'replay'");
  rig.Restart([] {});
  Rig::FakeWorker& worker = rig.AddWorker();
  const v1::Progress in_flight = worker.Steps(1);
  EXPECT_GT(Must(rig.collector->Publish(nullptr, {})), 1);
  worker.Send(in_flight);
  worker.Step(1);
  EXPECT_EQ(rig.Describe().policy_lag_sum(), 1);
}

TEST(CollectorCheckpoint, RoundsWaitForAWorkerThatIsAwayUntilItsTimeIsUp) {
  Rig rig;
  rig.Start("num_workers: 2 frames_per_batch: 2 stall_timeout: 10");
  Rig::FakeWorker& worker = AddReconnecting(rig);
  AddReconnecting(rig);
  rig.Next();
  rig.Restart();
  Must(worker.Rejoin());
  rig.Pass(69);
  rig.Next();
  EXPECT_EQ(worker.credit(), 0);
  rig.Pass(1);
  EXPECT_THAT(rig.LastWarning(), HasSubstr("worker 1 has not connected within 70 s"));
  rig.Next();
  worker.Step(1);
  EXPECT_EQ(RealFrames(rig.Next().value()), 1);
}

TEST(CollectorCheckpoint, ASyncCollectorKeepsItsLayout) {
  Rig rig;
  rig.Start("num_workers: 1 frames_per_batch: 4");
  rig.AddWorker(2);
  rig.Next();
  rig.workers[0].Step(1);
  rig.Restart();
  EXPECT_TRUE(IsInvalid(rig.AddWorker(3).dismissal(), "the first had num_envs 2"));
}

}  // namespace
}  // namespace forebay::server
