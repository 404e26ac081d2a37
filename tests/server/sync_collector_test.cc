#include "server/collector/frame_counter.h"
#include "tests/support/collector_rig.h"

namespace forebay::server {
namespace {

// Starts a round and gives each worker's steps, last worker first.
Batch RunRound(Rig& rig, const Ints& steps) {
  EXPECT_FALSE(rig.Next());
  for (size_t i = steps.size(); i-- > 0;) rig.workers[i].Step(steps[i]);
  for (Rig::FakeWorker& worker : rig.workers) {
    if (worker.connected()) worker.AnswerStop();
  }
  return rig.Next().value();
}

TEST(SyncRound, BeginsOnlyWhenAskedAndWhenAllWorkersHaveCome) {
  Rig rig;
  rig.Start("num_workers: 2 frames_per_batch: 7");
  rig.AddWorker();
  EXPECT_FALSE(rig.Next());
  EXPECT_TRUE(Fails(rig.collector->Timeout(), StatusCode::kDeadlineExceeded, "1 of 2 workers"));
  rig.AddWorker();
  EXPECT_EQ(rig.workers[0].credit(), 0);
  EXPECT_THAT(rig.States(), Each("idle"));
  EXPECT_FALSE(rig.Next());
  EXPECT_EQ(rig.workers[0].credit(), 4);
  EXPECT_THAT(rig.States(), Each("running"));
}

TEST(SyncRound, GivesIdsInWorkerEnvTimeOrderWhoeverFinishesFirst) {
  Rig rig;
  rig.Start("num_workers: 2 frames_per_batch: 16");
  rig.AddWorkers(2, 2);
  const Batch first = RunRound(rig, {4, 4});
  EXPECT_THAT(Integers(first, column::kTrajId),
              ElementsAre(0, 0, 0, 1, 2, 2, 2, 2, 3, 3, 3, 4, 5, 5, 5, 5));
  EXPECT_THAT(Integers(first, column::kWorker),
              ElementsAre(0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1));
  EXPECT_THAT(Integers(first, column::kCut),
              ElementsAre(0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0));
  const Batch second = RunRound(rig, {4, 4});
  EXPECT_THAT(Integers(second, column::kTrajId),
              ElementsAre(1, 1, 6, 6, 7, 7, 7, 7, 4, 4, 8, 8, 9, 9, 9, 9));
  EXPECT_THAT(Integers(second.Rows(0, 4), column::kStep), ElementsAre(1, 2, 0, 1));
}

TEST(SyncRound, PadsWithZerosAndNotWithTheLastRoundsData) {
  Rig rig;
  rig.Start("num_workers: 3 frames_per_batch: 24 preemptive_threshold: 0.45");
  rig.AddWorkers(3);
  EXPECT_FALSE(rig.Next());
  for (Rig::FakeWorker& worker : rig.workers) worker.Step(8);
  EXPECT_EQ(RealFrames(*rig.Next()), 24);

  const Batch batch = RunRound(rig, {8, 3, 0});
  EXPECT_EQ(batch.shape(), (Shape{3, 8}));
  EXPECT_EQ(RealFrames(batch), 11);
  const Ints cut = Integers(batch, column::kCut);
  EXPECT_EQ(cut[7], 1);
  EXPECT_EQ(cut[10], 1);
  EXPECT_EQ(std::count(cut.begin(), cut.end(), 1), 2);
  for (const Column& c : batch.schema().columns()) {
    EXPECT_THAT(Integers(batch.Rows(11, 13), c.name), Each(c.name == column::kTrajId ? -1 : 0))
        << c.name;
  }
  EXPECT_EQ(rig.Describe().frames(), 35);
  EXPECT_EQ(rig.Describe().padded_frames(), 13);
}

TEST(SyncRound, SqueezesPaddingOutWhereTimeIsJoined) {
  const std::tuple<const char*, std::optional<int>, Shape> cases[] = {
      {"0", std::nullopt, {5}}, {"-1", std::nullopt, {5}}, {"0", 2, {4, 4}}, {"-1", 2, {2, 5}}};
  for (const auto& [cat, envs, shape] : cases) {
    Rig rig;
    rig.Start(fmt::format(
        "num_workers: 2 frames_per_batch: {} preemptive_threshold: 0.6 cat_results: '{}'",
        8 * envs.value_or(1), cat));
    rig.AddWorkers(2, envs);
    const Batch batch = RunRound(rig, {4, 1});
    EXPECT_EQ(batch.shape(), shape);
    EXPECT_EQ(RealFrames(batch), 5 * envs.value_or(1));
  }
}

TEST(Preemption, CountsFramesAndNotFinishedWorkers) {
  Rig rig;
  rig.Start("num_workers: 4 frames_per_batch: 100 preemptive_threshold: 0.5");
  rig.AddWorkers(4);
  rig.Next();
  for (int frame = 0; frame < 50; ++frame) {
    ASSERT_GT(rig.workers[frame % 4].credit(), 0);
    rig.workers[frame % 4].Step(1);
  }
  for (Rig::FakeWorker& worker : rig.workers) {
    EXPECT_EQ(worker.credit(), 0);
    EXPECT_FALSE(rig.Next());
    worker.AnswerStop(1);
  }
  EXPECT_EQ(RealFrames(*rig.Next()), 54);
  EXPECT_EQ(rig.Describe().preemptions(), 1);
}

TEST(Preemption, TheThresholdIsNotRaisedByRounding) {
  EXPECT_EQ(FrameCounter(100, 0.07).missing(), 7);
  EXPECT_EQ(FrameCounter(100, 0.071).missing(), 8);
  EXPECT_EQ(FrameCounter(100, 1e-9).missing(), 1);
}

TEST(Preemption, WaitsOutTheGraceOnceAndCarriesALateFrame) {
  Rig rig;
  rig.Start("num_workers: 2 frames_per_batch: 8 preemptive_threshold: 0.5");
  rig.AddWorkers(2);
  Rig::FakeWorker& slow = rig.workers[1];
  rig.Next();
  slow.Step(1);
  const v1::Progress late = slow.Steps(1);
  rig.workers[0].Step(4);
  rig.Pass(0.019);
  EXPECT_FALSE(rig.Next());
  rig.Pass(0.001);
  const Batch first = *rig.Next();
  EXPECT_EQ(RealFrames(first), 5);

  Must(rig.collector->Publish(nullptr, {}));
  slow.Send(late);
  rig.Next();
  EXPECT_EQ(slow.credit(), 3);
  rig.workers[0].Step(4);
  // No time passes: it has yet to answer the earlier stop.
  const Batch second = rig.Next().value();
  EXPECT_THAT(Integers(second, column::kPolicyVersion), ElementsAre(1, 1, 1, 1, 0, 0, 0, 0));
  EXPECT_THAT(Integers(second, column::kMask), ElementsAre(1, 1, 1, 1, 1, 0, 0, 0));
  EXPECT_EQ(Integers(second, column::kTrajId)[4], Integers(first, column::kTrajId)[4]);
  EXPECT_EQ(rig.Describe().late_frames(), 1);
  const v1::CollectorStatus status = rig.Describe();
  EXPECT_EQ(status.policy_lag_sum(), 1);
  EXPECT_EQ(status.workers(0).policy_lag_sum(), 0);
  EXPECT_EQ(status.workers(1).policy_lag_sum(), 1);
  EXPECT_EQ(status.workers(0).policy_frames() + status.workers(1).policy_frames(), 10);
}

TEST(Preemption, TheLastBatchComesBeforeTheEndEvenIfTheCallBeatsTheTimer) {
  Rig rig;
  rig.Start("num_workers: 2 frames_per_batch: 4 preemptive_threshold: 0.5 total_frames: 2");
  rig.AddWorkers(2);
  rig.Next();
  rig.workers[0].Step(2);
  rig.scheduler.SetTime(rig.scheduler.NextDeadline());
  EXPECT_TRUE(rig.Next());
  EXPECT_TRUE(rig.collector->finished());
}

TEST(Elastic, FastWorkersFillTheBatchAndTheSurplusOpensTheNext) {
  Rig rig;
  rig.Start("num_workers: 2 frames_per_batch: 20 quota: 'elastic'");
  rig.AddWorkers(2);
  rig.Next();
  rig.workers[1].Step(2);
  while (rig.workers[0].credit() > 0) rig.workers[0].Step(rig.workers[0].credit());
  const Batch batch = rig.Next().value();
  EXPECT_EQ(batch.shape(), (Shape{2, 18}));
  EXPECT_EQ(RealFrames(batch), 20);
  EXPECT_EQ(rig.workers[0].sent(), 18);
  rig.workers[1].AnswerStop(3);
  rig.Next();
  while (rig.workers[0].credit() > 0) rig.workers[0].Step(1);
  EXPECT_EQ(rig.Next()->shape(), (Shape{2, 17}));
}

TEST(Elastic, EndsShortWhenTheLiveWorkersRunOutOfCredit) {
  Rig rig;
  rig.Start("num_workers: 2 frames_per_batch: 20 quota: 'elastic' max_share: 1.5");
  rig.AddWorkers(2);
  rig.Next();
  rig.workers[1].LoseConnection();
  while (rig.workers[0].credit() > 0) rig.workers[0].Step(1);
  EXPECT_EQ(RealFrames(*rig.Next()), 15);
}

TEST(SyncRound, UsesTheWeightsPublishedBeforeItBegan) {
  Rig rig;
  rig.Start("num_workers: 1 frames_per_batch: 2");
  Rig::FakeWorker& worker = rig.AddWorker();
  const auto tensors = std::make_shared<Batch>(NumberedRows(0, {}));
  Must(rig.collector->Publish(tensors, {{"a", 1}, {"b", 2}}));
  rig.Next();
  EXPECT_EQ(Must(rig.collector->Publish(nullptr, {{"b", 3}})), 2);
  worker.Step(2);
  EXPECT_THAT(Integers(*rig.Next(), column::kPolicyVersion), Each(1));
  const WeightsPtr sent = worker.orders().weights;
  rig.Next();
  v1::Orders message;
  ZeroCopyWriter zero_copy;
  EncodeOrders(worker.orders(), sent, message, zero_copy);
  EXPECT_FALSE(message.weights().has_tensors());
  EXPECT_EQ(message.weights().params().at("a"), 1);
  EXPECT_EQ(message.weights().params().at("b"), 3);
  EncodeOrders(worker.orders(), nullptr, message, zero_copy);
  EXPECT_TRUE(message.weights().has_tensors());
}

TEST(SyncRound, HasStepsSentPromptlyOnlyWhereTheCounterEndsIt) {
  const auto gather_seconds = [](const std::string& more) {
    Rig rig;
    rig.Start("num_workers: 2 frames_per_batch: 8 " + more);
    return rig.collector->GatherSeconds();
  };
  EXPECT_EQ(gather_seconds(""), 0.05);
  EXPECT_EQ(gather_seconds("preemptive_threshold: 0.9"), 0.001);
  EXPECT_EQ(gather_seconds("quota: 'elastic'"), 0.001);
  // Or a healthy worker would be taken for stalled.
  EXPECT_DOUBLE_EQ(gather_seconds("stall_timeout: 0.04"), 0.004);
}

TEST(SyncRound, SharesTheWarmUpOutOverTheWholeCollector) {
  Rig rig;
  rig.Start("num_workers: 2 frames_per_batch: 8 init_random_frames: 13");
  rig.AddWorkers(2);
  EXPECT_THAT(Integers(RunRound(rig, {4, 4}), column::kPolicyVersion), Each(-1));
  EXPECT_THAT(Integers(RunRound(rig, {4, 4}), column::kPolicyVersion),
              ElementsAre(-1, -1, -1, 0, -1, -1, 0, 0));
  EXPECT_THAT(Integers(RunRound(rig, {4, 4}), column::kPolicyVersion), Each(0));
}

TEST(SyncRound, ARetryGetsTheSameBatchEvenAfterTheLast) {
  Rig rig;
  rig.Start("num_workers: 1 frames_per_batch: 4 total_frames: 4");
  rig.AddWorker();
  Must(rig.collector->Next("me", 0));
  rig.workers[0].Step(4);
  const Batch batch = Must(rig.collector->Next("me", 0)).value();
  EXPECT_EQ(Fingerprint(Must(rig.collector->Next("me", 0)).value()), Fingerprint(batch));
  EXPECT_FALSE(Must(rig.collector->Next("me", 1)));
  EXPECT_TRUE(rig.collector->finished());
  EXPECT_EQ(rig.workers[0].credit(), 0);
}

TEST(Episodes, CarryTheirReturnAndTheEnvsOwnScoreAcrossChunksAndRounds) {
  Rig rig;
  rig.Start("num_workers: 1 frames_per_batch: 2");
  rig.AddWorker();
  RunRound(rig, {2});
  rig.Next();
  v1::Progress progress = rig.workers[0].Steps(2);
  (*progress.mutable_chunks(0)->mutable_env_returns())[0] = 21;
  rig.workers[0].Send(progress);
  v1::Episodes listed;
  rig.collector->episode_tracker().ListEpisodes(0, listed);
  ASSERT_EQ(listed.episodes_size(), 1);
  EXPECT_EQ(listed.episodes(0).episode_return(), 3);
  EXPECT_EQ(listed.episodes(0).length(), 3);
  EXPECT_EQ(listed.episodes(0).env_return(), 21);
}

TEST(Evaluation, TheShareOfAWorkerThatDiesIsRunByAnother) {
  Rig rig;
  rig.Start("num_workers: 2 frames_per_batch: 2");
  rig.AddWorkers(2);
  Rig::FakeWorker& survivor = rig.workers[0];
  const auto finish = [&survivor](int64_t episodes) {
    EXPECT_EQ(survivor.orders().evaluation_episodes, episodes);
    v1::Progress progress;
    progress.mutable_evaluation()->set_id(survivor.orders().evaluation_id);
    for (int64_t i = 0; i < episodes; ++i) progress.mutable_evaluation()->add_episodes();
    survivor.Send(progress);
  };
  EXPECT_FALSE(Must(rig.collector->Evaluate(&rig, 5)));
  EXPECT_FALSE(rig.Next());
  EXPECT_EQ(survivor.credit(), 0);
  rig.workers[1].LoseConnection();
  finish(3);
  EXPECT_FALSE(Must(rig.collector->Evaluate(&rig, 5)));
  finish(2);
  EXPECT_EQ(Must(rig.collector->Evaluate(&rig, 5))->size(), 5);
  EXPECT_EQ(rig.Describe().frames(), 0);
}

}  // namespace
}  // namespace forebay::server
