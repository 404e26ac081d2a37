#include "tests/support/collector_rig.h"
#include "tests/support/table_rig.h"

namespace forebay::server {
namespace {

TEST(AsyncBatches, AreFirstComeFirstServedAndOneWaitsForEachWorker) {
  Rig rig;
  rig.Start("mode: 'async' frames_per_batch: 4");
  rig.AddWorkers(2);
  rig.workers[1].Step(4);
  rig.workers[0].Step(4);
  EXPECT_THAT(rig.States(), Each("idle"));
  const Batch first = *rig.Next();
  EXPECT_THAT(Integers(first, column::kWorker), Each(1));
  EXPECT_THAT(Integers(first, column::kTrajId), ElementsAre(0, 0, 0, 1));
  EXPECT_EQ(rig.workers[1].credit(), 4);
  EXPECT_EQ(rig.workers[0].credit(), 0);
  EXPECT_THAT(Integers(*rig.Next(), column::kTrajId), ElementsAre(2, 2, 2, 3));
  EXPECT_FALSE(rig.Next());
}

TEST(AsyncBatches, WhatADeadWorkerSentIsDeliveredPaddedAndCut) {
  Rig rig;
  rig.Start("mode: 'async' frames_per_batch: 4");
  rig.AddWorker().Step(2);
  rig.workers[0].LoseConnection();
  EXPECT_EQ(rig.AddWorker(2).credit(), 0);
  const Batch batch = *rig.Next();
  EXPECT_THAT(Integers(batch, column::kMask), ElementsAre(1, 1, 0, 0));
  EXPECT_THAT(Integers(batch, column::kCut), ElementsAre(0, 1, 0, 0));
  EXPECT_THAT(Integers(batch, column::kTerminated), Each(0));
  rig.workers[1].Step(2);
  EXPECT_THAT(Integers(*rig.Next(), column::kTrajId), ElementsAre(1, 1, 2, 2));
}

TEST(AsyncTables, WorkersRunOnlyALittleAheadOfARateLimit) {
  Rig rig;
  Table& table = rig.AddTable("t", "capacity: 1000 samples_per_insert: 2 tolerance: 40");
  rig.Start("mode: 'async' tables: 't'");
  rig.AddWorkers(2);
  for (int i = 0; i < 100; ++i)
    rig.workers[i % 2].Step(std::min<int64_t>(rig.workers[i % 2].credit(), 2));
  EXPECT_EQ(table.size(), 22);
  EXPECT_LE(rig.workers[0].sent() + rig.workers[1].sent(), 22 + 40 / 2);
  EXPECT_EQ(table.admission().writers().waiting(), 1);
  rig.Pass(1000);
  EXPECT_THAT(rig.States(), Each("idle"));

  SampleOf(table, 100);
  rig.scheduler.RunDue();
  EXPECT_EQ(table.size(), rig.workers[0].sent() + rig.workers[1].sent());
  EXPECT_EQ(table.admission().writers().waiting(), 0);
  EXPECT_THAT(rig.States(), Each("running"));
}

TEST(AsyncTables, ASamplerThatStarvesOverrulesAnotherTablesLimit) {
  Rig rig;
  rig.AddTable("limited", "capacity: 100 samples_per_insert: 1 tolerance: 2");
  Table& slow = rig.AddTable("slow", "capacity: 100 min_size: 50");
  rig.Start("mode: 'async' tables: ['limited', 'slow']");
  Rig::FakeWorker& worker = rig.AddWorker();
  while (worker.credit() > 0) worker.Step(1);
  EXPECT_EQ(slow.size(), 4);
  const auto sampler = OpenSampler(slow, 1);
  EXPECT_FALSE(Must(sampler->Admitted()));
  rig.scheduler.RunDue();
  while (worker.credit() > 0) worker.Step(1);
  EXPECT_EQ(slow.size(), 50);
}

TEST(AsyncTables, AFullQueueHoldsWorkersEvenWhileAnotherTableStarves) {
  Rig rig;
  Table& queue =
      rig.AddTable("q", "capacity: 7 sampler: 'fifo' remover: 'none' max_times_sampled: 1");
  const auto starving = OpenSampler(rig.AddTable("slow", "capacity: 100 min_size: 50"), 1);
  EXPECT_FALSE(Must(starving->Admitted()));
  EXPECT_TRUE(IsInvalid(
      rig.catalog.CreateCollector(
          "sync", Proto<v1::CollectorOptions>("num_workers: 1 frames_per_batch: 1 tables: 'q'")),
      "has no remover"));
  rig.Start("mode: 'async' tables: ['q', 'slow']");
  Rig::FakeWorker& worker = rig.AddWorker(2);
  for (int64_t first = 0; first < 35; first += 7) {
    while (worker.credit() > 0) worker.Step(worker.credit());
    ASSERT_THAT(queue.size(), AllOf(::testing::Ge(7), ::testing::Le(13)));
    ASSERT_EQ(Integers(SampleOf(queue, 7), column::kKey), Range(first, 7));
    rig.scheduler.RunDue();
  }
  EXPECT_TRUE(IsInvalid(rig.AddWorker(8).dismissal(), "a step of 8 envs"));
}

TEST(AsyncTables, ManyWorkersShareOneBoundOnHowFarTheyRunAhead) {
  Rig rig;
  Table& table = rig.AddTable("t", "capacity: 100");
  rig.Start("mode: 'async' tables: 't'");
  rig.AddWorkers(32);
  const int64_t row_bytes = table.contents()->schema().row_bytes();
  EXPECT_EQ(rig.workers.front().credit(), (8 << 20) / row_bytes);
  EXPECT_EQ(rig.workers.back().credit(), (2 << 20) / row_bytes);
}

TEST(AsyncTables, StopAtTotalFramesAndSendTheWorkersHome) {
  Rig rig;
  Table& table = rig.AddTable("t", "capacity: 100");
  rig.Start("mode: 'async' tables: 't' total_frames: 25");
  rig.AddWorkers(2, 2);
  EXPECT_TRUE(Fails(rig.TryNext(), StatusCode::kFailedPrecondition, "sample the table"));
  for (int i = 0; rig.workers[0].connected(); ++i) {
    EXPECT_FALSE(table.feeders().Finished());
    rig.workers[i % 2].Step(rig.workers[i % 2].credit());
  }
  EXPECT_EQ(table.size(), 26);
  EXPECT_TRUE(table.feeders().Finished());
  EXPECT_THAT(rig.States(), Each("left"));
  EXPECT_FALSE(rig.AddWorker().connected());
}

TEST(AsyncTables, AWorkerThatOneTableRefusesLeavesAllAsTheyWere) {
  Rig rig;
  Table& empty = rig.AddTable("a", "capacity: 10");
  Must(rig.AddTable("b", "capacity: 10").Write({NumberedRows(0, {1})}));
  rig.Start("mode: 'async' tables: ['a', 'b']");
  EXPECT_TRUE(IsInvalid(rig.AddWorker().dismissal(), "table \"b\": column \"id\" is missing"));
  EXPECT_TRUE(IsInvalid(empty.feeders().FatalError(), "column \"id\" is missing"));
  EXPECT_TRUE(empty.Write({NumberedRows(0, {1})}).ok());
}

TEST(AsyncTables, ATableTooLargeForAWorkerLeavesTheOthersFree) {
  Rig rig;
  Table& small = rig.AddTable("a", "capacity: 10");
  rig.AddTable("b", "capacity: 1000000000");
  rig.Start("mode: 'async' tables: ['a', 'b']");
  EXPECT_TRUE(Fails(rig.AddWorker().dismissal(), StatusCode::kResourceExhausted, "table \"b\""));
  EXPECT_TRUE(small.Write({NumberedRows(0, {1})}).ok());
}

TEST(AsyncTables, ASamplerThatNeedNotWaitHearsOnceThatNoWorkerIsLeft) {
  Rig rig;
  Table& table = rig.AddTable("t", "capacity: 10");
  rig.Start("mode: 'async' tables: 't'");
  for (int i = 0; i < 2; ++i) {
    Rig::FakeWorker& worker = rig.AddWorker();
    worker.Step(5);
    worker.SayGoodbye("oops");
    EXPECT_TRUE(Fails(table.feeders().TakeErrorForSampler(), kWorkerError, "no worker is left"));
    EXPECT_TRUE(table.feeders().TakeErrorForSampler().ok());
  }
}

TEST(AsyncWarmUp, NoWorkerUsesThePolicyUntilTheRandomFramesHaveArrived) {
  for (const char* options : {"tables: 't'", "frames_per_batch: 1000"}) {
    Rig rig;
    rig.AddTable("t", "capacity: 1000");
    rig.Start(fmt::format("mode: 'async' init_random_frames: 100 {}", options));
    rig.AddWorkers(3);
    // The first to join never gets to send.
    for (int frame = 0; frame < 110; ++frame) {
      Rig::FakeWorker& worker = rig.workers[1 + frame % 2];
      ASSERT_GT(worker.credit(), 0);
      const v1::Progress step = worker.Steps(1);
      ASSERT_EQ(step.chunks(0).policy_versions(0), frame < 100 ? -1 : 0) << frame;
      worker.Send(step);
    }
    EXPECT_EQ(rig.workers[0].orders().random_limit, 0);
  }
}

}  // namespace
}  // namespace forebay::server
