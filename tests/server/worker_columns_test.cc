// Workers that learn their columns by stepping, and vector envs whose resets take a step.

#include "tests/support/collector_rig.h"
#include "tests/support/table_rig.h"

namespace forebay::server {
namespace {

Rig::FakeWorker& AddWorkerSaying(Rig& rig, std::optional<int> num_envs, const std::string& ready) {
  Rig::FakeWorker& worker = rig.Join(num_envs);
  worker.SendReady(Proto<v1::Ready>(ready));
  return worker;
}

TEST(LateColumns, OneStepIsGrantedUntilTheTablesHaveASchema) {
  Rig rig;
  Table& table = rig.AddTable("t", "capacity: 1000");
  rig.Start("mode: 'async' tables: 't'");
  Rig::FakeWorker& worker = AddWorkerSaying(rig, 2, "num_envs: 2");
  EXPECT_EQ(worker.credit(), 1);
  worker.Step(1);
  EXPECT_EQ(table.size(), 2);
  EXPECT_GT(worker.credit(), 1000);
}

TEST(LateColumns, AreCheckedWithTheFirstChunkAndTheRoundGoesOn) {
  Rig rig;
  rig.Start("num_workers: 2 frames_per_batch: 4");
  Rig::FakeWorker& good = AddWorkerSaying(rig, std::nullopt, "");
  Rig::FakeWorker& bad = AddWorkerSaying(rig, std::nullopt, "");
  EXPECT_FALSE(rig.Next());
  good.Step(2);
  v1::Progress progress = bad.Steps(2);
  progress.mutable_chunks(0)->mutable_frames()->mutable_columns(3)->set_name("other");
  bad.Send(progress);
  EXPECT_TRUE(IsInvalid(bad.dismissal(), "\"tag\" is missing"));
  EXPECT_THAT(Integers(rig.Next().value(), column::kMask), ElementsAre(1, 1, 0, 0));
}

TEST(Resets, AreNeitherStoredNorCounted) {
  Rig rig;
  Table& table = rig.AddTable("t", "capacity: 1000");
  rig.Start("mode: 'async' tables: 't' total_frames: 9");
  Rig::FakeWorker& worker = AddWorkerSaying(rig, 2, "num_envs: 2 resets_on_next_step: true");
  worker.Step(1);
  // Env 0 ends on step 2, and env 1 on step 3.
  v1::Progress progress = worker.Steps(3);
  progress.mutable_chunks(0)->add_resets(4);
  worker.Send(progress);
  progress = worker.Steps(1);
  progress.mutable_chunks(0)->add_resets(1);
  worker.Send(progress);

  EXPECT_EQ(table.size(), 8);
  EXPECT_EQ(rig.Describe().frames(), 8);
  EXPECT_EQ(rig.Describe().policy_frames(), 8);
  EXPECT_EQ(rig.Describe().workers(0).frames(), 8);
  const Batch sample = SampleOf(table, 200);
  const Ints tags = Integers(sample, "tag");
  const Ints ids = Integers(sample, column::kTrajId);
  const Ints steps = Integers(sample, column::kStep);
  for (int64_t row = 0; row < sample.rows(); ++row) {
    const int64_t env = tags[3 * row + 1];
    const int64_t step = tags[3 * row + 2];
    EXPECT_NE(step, 3 + env);
    EXPECT_EQ(ids[row], step == 4 ? 2 : env);
    EXPECT_EQ(steps[row], step % 4);
  }
}

TEST(DroppedSteps, CountTowardsTheirEpisode) {
  Rig rig;
  rig.AddTable("t", "capacity: 1000");
  rig.Start("mode: 'async' tables: 't'");
  Rig::FakeWorker& worker = AddWorkerSaying(rig, 2, "num_envs: 2 resets_on_next_step: true");
  worker.Step(1);
  // Env 0 ends on step 2, and its step 3 is dropped.
  v1::Progress progress = worker.Steps(3);
  (*progress.mutable_chunks(0)->mutable_dropped_rewards())[2] = 10;
  progress.mutable_chunks(0)->add_resets(4);
  worker.Send(progress);

  v1::Episodes listed;
  rig.collector->episode_tracker().ListEpisodes(0, listed);
  ASSERT_EQ(listed.episodes_size(), 2);
  EXPECT_EQ(listed.episodes(0).episode_return(), 13);
  EXPECT_EQ(listed.episodes(0).length(), 4);
  EXPECT_EQ(listed.episodes(1).episode_return(), 4);
}

TEST(DroppedSteps, MustFollowAFrameOfTheChunk) {
  for (const int64_t row : {-1, 2}) {
    Rig rig;
    rig.AddTable("t", "capacity: 10");
    rig.Start("mode: 'async' tables: 't'");
    Rig::FakeWorker& worker = AddWorkerSaying(rig, 2, "num_envs: 2 resets_on_next_step: true");
    v1::Progress progress = worker.Steps(1);
    (*progress.mutable_chunks(0)->mutable_dropped_rewards())[row] = 1;
    worker.Send(progress);
    EXPECT_TRUE(IsInvalid(worker.dismissal(), "dropped reward"));
  }
}

TEST(Resets, AreRefusedWhereBatchesAreMade) {
  for (const char* options : {"num_workers: 1", "mode: 'async'"}) {
    Rig rig;
    rig.Start(std::string(options) + " frames_per_batch: 4");
    EXPECT_TRUE(
        IsInvalid(AddWorkerSaying(rig, 2, "num_envs: 2 resets_on_next_step: true").dismissal(),
                  "only on its next step"));
  }
}

TEST(Resets, MustBeAnnouncedInRangeAndInOrder) {
  for (const auto& [announced, resets] :
       {std::pair(false, Ints{0}), {true, {2}}, {true, {-1}}, {true, {1, 1}}}) {
    Rig rig;
    rig.AddTable("t", "capacity: 10");
    rig.Start("mode: 'async' tables: 't'");
    Rig::FakeWorker& worker =
        AddWorkerSaying(rig, 2, fmt::format("num_envs: 2 resets_on_next_step: {}", announced));
    v1::Progress progress = worker.Steps(1);
    progress.mutable_chunks(0)->mutable_resets()->Add(resets.begin(), resets.end());
    worker.Send(progress);
    EXPECT_TRUE(IsInvalid(worker.dismissal(), "reset"));
  }
}

}  // namespace
}  // namespace forebay::server
