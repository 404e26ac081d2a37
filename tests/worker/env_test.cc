#include <set>

#include "tests/support/testing.h"
#include "worker/envs/classic_control.h"
#include "worker/envs/registry.h"
#include "worker/evaluate.h"
#include "worker/policies/mlp.h"

namespace forebay {
namespace {

using ::testing::DoubleNear;

Batch Record(const StepperOptions& options, int64_t steps, bool at_random = false) {
  const auto stepper = Must(Stepper::Create(options));
  const StepFrames frames = Must(stepper->frames()->AllocateLike({steps, stepper->envs()}));
  for (int64_t step = 0; step < steps; ++step) {
    Must(stepper->Advance(at_random));
    Must(stepper->Record(frames, step));
  }
  return frames.on_host;
}

EnvFactory Scripted(const std::string& config) {
  return Must(FindEnv("plugin:" FOREBAY_SCRIPTED_ENV, config));
}

// The expected values in these two are from Gymnasium 1.4.0, given the same state and actions.
TEST(CartPole, FollowsGymnasiumUntilItFalls) {
  CartPole pole = {0.01, -0.02, 0.03, 0.04};
  int steps = 0;
  while (!pole.Step(steps++ % 3 != 0 ? 1 : 0).terminated) {
  }
  EXPECT_EQ(steps, 20);
  EXPECT_THAT(
      pole.Observe(),
      ElementsAre(DoubleNear(0.19639010205445878, 1e-14), DoubleNear(1.156534804372267, 1e-14),
                  DoubleNear(-0.23194847217823847, 1e-14), DoubleNear(-1.8871342322424218, 1e-14)));
}

TEST(Pendulum, FollowsGymnasiumThroughBothClips) {
  Pendulum rod = {2.5, -0.5};
  double total = 0;
  for (int step = 0; step < 60; ++step)
    total += rod.Step(static_cast<float>(step % 7 * 0.9F) - 1.3F).reward;
  EXPECT_NEAR(rod.angle, 3.5406785006255825, 1e-12);
  EXPECT_NEAR(rod.spin, -3.1777507254639583, 1e-12);
  EXPECT_NEAR(total, -418.2797709735907, 1e-10);
  rod = {1.5, 7.9};
  EXPECT_NEAR(rod.Step(2).reward, -8.49500000018999, 1e-12);
  EXPECT_EQ(rod.spin, 8);
}

TEST(NativeEnvs, AreTruncatedAtTheirTimeLimit) {
  const Batch frames = Record({Must(FindEnv("native:Pendulum-v1"))}, 400);
  Ints expected(400);
  expected[199] = expected[399] = 1;
  EXPECT_EQ(Integers(frames, column::kTruncated), expected);
  EXPECT_THAT(Integers(frames, column::kTerminated), Each(0));
  EXPECT_THAT(Reals(frames, column::kAction), Each(DoubleNear(0, 2)));
}

TEST(Stepper, NeighbouringRootsWorkersAndRestartsShareNoSeed) {
  std::set<int64_t> seeds;
  for (uint64_t root = 0; root < 4; ++root) {
    for (int worker = 0; worker < 4; ++worker) {
      for (int incarnation = 0; incarnation < 4; ++incarnation) {
        const Ints id = Integers(Record({Scripted(""), nullptr, 4, root, worker, incarnation}, 1),
                                 "observation/id");
        for (int env = 0; env < 4; ++env) seeds.insert(id[4 * env + 3]);
      }
    }
  }
  EXPECT_EQ(seeds.size(), 256);
}

TEST(Stepper, WarmUpReplacesTheActionAndItsLogProbability) {
  const StepperOptions options = {Scripted(""), MlpPolicyFactory({}), 8};
  const Batch greedy = Record(options, 4);
  const Batch warm_up = Record(options, 4, /*at_random=*/true);
  EXPECT_EQ(warm_up.schema().columns(), greedy.schema().columns());
  const ActionSpace space = Must(Stepper::Create(options))->spec().actions[0];
  EXPECT_THAT(Reals(warm_up, column::kLogProb),
              ::testing::Each(::testing::DoubleNear(-std::log(space.high[0] + 1), 1e-6)));
  EXPECT_NE(Integers(warm_up, column::kAction), Integers(greedy, column::kAction));
}

TEST(Evaluate, GivesEachEnvAFixedNumberOfEpisodesAndResetsAroundThem) {
  const auto stepper = Must(Stepper::Create({Scripted("length=5"), nullptr, 3}));
  Must(stepper->Advance(false));
  int steps = 0;
  const auto report = Must(
      Evaluate(*stepper, Proto<v1::EvaluationOrder>("episodes: 7"), [&] { return ++steps > 0; }));
  ASSERT_EQ(report->episodes_size(), 7);
  for (const v1::Episode& episode : report->episodes()) EXPECT_EQ(episode.episode_return(), 5);
  EXPECT_EQ(steps, 15);
  EXPECT_FALSE(Must(
      Evaluate(*stepper, Proto<v1::EvaluationOrder>("episodes: 7"), [&] { return ++steps < 18; })));
  EXPECT_TRUE(Must(stepper->Advance(false)).after_reset);
  EXPECT_THAT(Integers(stepper->frames()->on_host, "observation/count"), Each(0));
}

TEST(Plugins, TheExampleWalksToItsGoal) {
  const Batch frames = Record({Must(FindEnv("plugin:" FOREBAY_GRIDWORLD, "2")), nullptr, 2}, 100);
  const Ints terminated = Integers(frames, column::kTerminated);
  const Ints cell = Integers(frames, column::kNextObservation);
  for (size_t row = 0; row < terminated.size(); ++row)
    EXPECT_EQ(terminated[row], cell[2 * row] * cell[2 * row + 1]);
  EXPECT_THAT(terminated, ::testing::Contains(1));
}

TEST(Plugins, SayWhyTheyCannotBeUsed) {
  EXPECT_TRUE(IsInvalid(FindEnv("plugin:missing.so"), "missing.so: cannot open"));
  EXPECT_TRUE(IsInvalid(FindEnv("CartPole-v0"), "use CartPole-v1"));
  EXPECT_TRUE(IsInvalid(FindEnv("CartPole-v1", "8"), "takes no config"));
  EXPECT_TRUE(Fails(Stepper::Create({Must(FindEnv("plugin:" FOREBAY_GRIDWORLD, "x"))}),
                    StatusCode::kUnknown, "a side from 2"));
}

}  // namespace
}  // namespace forebay
