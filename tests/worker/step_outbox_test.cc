#include "worker/step_outbox.h"

#include <thread>

#include "core/util/random.h"
#include "core/wire/codec.h"
#include "tests/support/testing.h"

namespace forebay {
namespace {

class StepOutboxTest : public ::testing::Test {
 protected:
  // Rows so wide that the ring has only a few.
  void SetUp() override {
    const SchemaPtr schema = Must(Schema::Create({{"step", DType::kInt64, {8192}}}));
    ring = Must(outbox.MakeRing({Must(Batch::Allocate(schema, {1}))})).on_host;
    outbox.SayReady({});
    ASSERT_TRUE(Take()->has_ready());
    outbox.SetWakeLink([this] { ++wakes; });
  }

  void Order(const std::string& orders) {
    Must(outbox.OnOrders(std::make_shared<v1::Orders>(Proto<v1::Orders>(orders)), now));
  }
  std::optional<v1::WorkRequest> Take() { return outbox.TakeMessage(now, ask_again); }

  bool Step(bool after_reset = false) {
    const std::optional<StepOutbox::Job> job = outbox.AwaitJob();
    if (!job) return false;
    std::fill_n(ring.data<int64_t>("step") + job->row * 8192, 8192, steps);
    outbox.FinishStep({steps++, after_reset});
    return true;
  }

  StepOutbox outbox;
  Batch ring;
  Time now;
  Time ask_again;
  int64_t steps = 0;
  std::atomic<int> wakes = 0;
};

TEST_F(StepOutboxTest, GathersStepsForAMillisecondAndThenSleepsForGood) {
  Order("step_limit: 100");
  Step();
  Step();
  EXPECT_FALSE(Take());
  EXPECT_EQ(ask_again, now + std::chrono::milliseconds(1));
  now = ask_again;
  EXPECT_EQ(Take()->progress().chunks(0).policy_versions_size(), 2);
  now += std::chrono::seconds(1);
  EXPECT_FALSE(Take());
  EXPECT_EQ(ask_again, kNever);
  EXPECT_EQ(wakes, 0);
  Step();
  Step();
  EXPECT_EQ(wakes, 1);
}

TEST_F(StepOutboxTest, GathersForAsLongAsTheWelcomeSaysUnlessItsCreditIsSpent) {
  outbox.OnWelcome(Proto<v1::Welcome>("gather_seconds: 0.25"));
  Order("step_limit: 2");
  Step();
  now += std::chrono::milliseconds(249);
  EXPECT_FALSE(Take());
  EXPECT_EQ(ask_again, now + std::chrono::milliseconds(1));
  Step();
  EXPECT_EQ(Take()->progress().chunks(0).policy_versions_size(), 2);
}

TEST_F(StepOutboxTest, ANewSessionGetsNoStepOfTheOldOneAndCountsFromZero) {
  outbox.OnWelcome({});
  Order("step_limit: 100");
  Step();
  EXPECT_FALSE(outbox.AwaitJob()->abandon_episodes);
  outbox.OnConnectionLost();
  outbox.OnWelcome({});
  outbox.FinishStep({50});
  Order("step_limit: 1 random_limit: 1");
  const StepOutbox::Job job = outbox.AwaitJob().value();
  EXPECT_TRUE(job.abandon_episodes && job.at_random);
  outbox.FinishStep({60});
  EXPECT_THAT(Take()->progress().chunks(0).policy_versions(), ElementsAre(60));
}

TEST_F(StepOutboxTest, AnswersAStopAtOnceWhileAStepIsInProgress) {
  Order("step_limit: 100");
  Step();
  ASSERT_TRUE(outbox.AwaitJob());
  Order("stop: 1");
  const v1::Progress answer = Take()->progress();
  EXPECT_EQ(answer.stop_answered(), 1);
  EXPECT_TRUE(answer.step_in_progress());
  EXPECT_EQ(answer.chunks(0).policy_versions_size(), 1);
  outbox.FinishStep({});
  const v1::Progress late = Take()->progress();
  EXPECT_EQ(late.chunks_size(), 1);
  EXPECT_FALSE(late.step_in_progress());
}

TEST_F(StepOutboxTest, SendsFinishedStepsBeforeAFailureAndSplitsThemAtAReset) {
  Order("step_limit: 100");
  Step();
  Step(/*after_reset=*/true);
  outbox.Close("broken");
  EXPECT_FALSE(Step());
  const v1::Progress last = Take()->progress();
  ASSERT_EQ(last.chunks_size(), 2);
  EXPECT_TRUE(last.chunks(1).after_reset());
  EXPECT_EQ(Take()->goodbye().failure(), "broken");
  EXPECT_FALSE(Take());
}

TEST_F(StepOutboxTest, KeepsOnlyTheNewestWeightsWithTheLastTensors) {
  Order("weights {version: 1 tensors {columns {name: 'w' dtype: DTYPE_UINT8 data: 'x'}}}");
  Order("step_limit: 2 weights {version: 2}");
  const auto weights = outbox.AwaitJob()->weights;
  EXPECT_EQ(weights->version, 2);
  EXPECT_THAT(Integers(*weights->tensors, "w"), ElementsAre('x'));
  EXPECT_EQ(outbox.AwaitJob()->weights, nullptr);
}

TEST_F(StepOutboxTest, TwoThreadsPassEveryStepWholeThroughASmallRing) {
  std::jthread stepping([this] {
    while (Step()) {
    }
  });
  Random random(4);
  int64_t received = 0;
  int64_t limit = 0;
  while (received < 500) {
    if (received == limit) Order(fmt::format("step_limit: {}", limit += 1 + random.Below(60)));
    const std::optional<v1::WorkRequest> message = Take();
    if (!message) continue;
    for (const v1::Chunk& chunk : message->progress().chunks()) {
      const Batch frames = Must(DecodeBatch(chunk.frames(), nullptr));
      for (int step = 0; step < chunk.policy_versions_size(); ++step, ++received) {
        const int64_t* row = frames.data<int64_t>("step") + step * 8192;
        EXPECT_EQ(chunk.policy_versions(step), received);
        EXPECT_EQ(std::count(row, row + 8192, received), 8192);
      }
    }
    EXPECT_LE(received, limit);
  }
  outbox.Close("");
}

}  // namespace
}  // namespace forebay
