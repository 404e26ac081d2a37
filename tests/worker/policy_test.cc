#include <numbers>

#include "tests/support/testing.h"
#include "worker/policies/heads.h"
#include "worker/policies/mlp.h"
#include "worker/policies/network.h"

namespace forebay {
namespace {

using Floats = std::vector<float>;
using ::testing::FloatNear;

constexpr int kDraws = 40'000;

TEST(Dense, BothBuildsMatchAPlainLoop) {
  Random random(1);
  Floats weight(35), bias(7), input(55), output(77);
  for (Floats* values : {&weight, &bias, &input}) {
    for (float& value : *values) value = static_cast<float>(random.Normal());
  }
  std::vector builds = {DenseBaseline};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) builds.push_back(DenseAvx2);
#endif
  for (const auto dense : builds) {
    dense({weight.data(), bias.data(), 5, 7, Activation::kTanh}, input.data(), 11, output.data());
    for (int at = 0; at < 77; ++at) {
      double sum = bias[at % 7];
      for (int i = 0; i < 5; ++i) sum += input[at / 7 * 5 + i] * weight[i * 7 + at % 7];
      ASSERT_NEAR(output[at], std::tanh(sum), 1e-5);
    }
  }
}

TEST(Network, ReadsTorchsLayoutInNumericOrderAndAnyDType) {
  Network network = Must(Network::FromTensors(
      Must(Batch::FromArrays({}, {Array::Of("10.weight", std::array{1.0, 10.0, 100.0}, {1, 3}),
                                  Array::Of("2.weight", Floats{1, 2, 3, 4, -5, -6}, {3, 2}),
                                  Array::Of("2.bias", Ints{1, 0, 0}, {3})})),
      Activation::kRelu));
  EXPECT_EQ(network.Forward(Floats{1, 2}.data(), 1)[0], 6 + 10 * 11 + 0);
}

// Each action must come up as often as the log-probability returned with it says.
template <typename Draw>
void ExpectFrequencies(Draw draw, const std::vector<double>& probabilities) {
  std::vector<double> counts(probabilities.size());
  for (int i = 0; i < kDraws; ++i) {
    int64_t action = -1;
    const double log_prob = draw(action);
    ASSERT_NEAR(std::exp(log_prob), probabilities.at(action), 1e-4);
    ++counts[action];
  }
  for (size_t i = 0; i < counts.size(); ++i)
    EXPECT_NEAR(counts[i] / kDraws, probabilities[i], 0.01);
}

TEST(Heads, GreedyAndCategoricalDrawAsTheirLogProbabilitiesSay) {
  Random random(2);
  ExpectFrequencies(
      [&](int64_t& a) {
        return DrawGreedy(Floats{1, 3, 3}, 0.3, random, a);
      },
      {0.1, 0.8, 0.1});
  ExpectFrequencies(
      [&](int64_t& a) {
        return DrawGreedy(Floats{1, 3, 2}, 0, random, a);
      },
      {0, 1, 0});
  const Floats logits = {-1e4, 200, 200 + std::log(2.0F), 200 + std::log(7.0F)};
  ExpectFrequencies([&](int64_t& a) { return DrawCategorical(logits, random, a); },
                    {0, 0.1, 0.2, 0.7});
}

TEST(Heads, GaussianDensitiesAreThoseOfTheActionsReturned) {
  Random random(3);
  const float log_std = std::log(0.5F);
  const auto density = [](double x) {
    return std::exp(-2 * (x - 0.3) * (x - 0.3)) / (0.5 * std::sqrt(2 * std::numbers::pi));
  };
  const ActionSpace box = ActionSpace::Box({-1}, {5});
  double sum = 0, squares = 0;
  for (int i = 0; i < kDraws; ++i) {
    float action = 0;
    float log_prob = DrawGaussian(Floats{0.3F}, &log_std, nullptr, random, &action);
    ASSERT_NEAR(log_prob, std::log(density(action)), 1e-4);
    sum += action;
    squares += (action - 0.3) * (action - 0.3);
    log_prob = DrawGaussian(Floats{0.3F}, &log_std, &box, random, &action);
    const double unit = (action - 2) / 3;
    ASSERT_NEAR(log_prob, std::log(density(std::atanh(unit)) / (3 * (1 - unit * unit))), 1e-3);
  }
  EXPECT_NEAR(sum / kDraws, 0.3, 0.01);
  EXPECT_NEAR(squares / kDraws, 0.25, 0.01);
  float action = 0;
  EXPECT_TRUE(std::isfinite(DrawGaussian(Floats{100}, &log_std, &box, random, &action)));
  EXPECT_EQ(action, 5);
}

class Mlp : public ::testing::Test {
 protected:
  Status Load(const std::vector<Array>& tensors, const std::map<std::string, double>& params = {}) {
    return policy->Load({1, std::make_shared<Batch>(Must(Batch::FromArrays({}, tensors))), params});
  }

  StatusOr<float> Act(uint8_t observation) {
    float action = 0;
    FOREBAY_TRY(policy->Act(std::array{reinterpret_cast<std::byte*>(&observation)}, nullptr,
                            std::array{reinterpret_cast<std::byte*>(&action)}));
    return action;
  }

  const EnvSpec env = {{{"observation", DType::kUint8, {}}}, {ActionSpace::Box({-1}, {INFINITY})}};
  std::unique_ptr<Policy> policy = Must(MlpPolicyFactory({})({env}));
};

TEST_F(Mlp, TakesItsSpreadFromATensorOrFromHalfItsOutputs) {
  Must(Load({Array::Of("weight", Floats{2}, {1, 1}), Array::Of("log_std", Floats{-20}, {1})}));
  EXPECT_THAT(Must(Act(3)), FloatNear(6, 1e-5));
  Must(Load({Array::Of("weight", Floats{5, -10}, {2, 1})}));
  EXPECT_THAT(Must(Act(3)), FloatNear(15, 1e-5));
}

TEST_F(Mlp, NamesWhatDoesNotFit) {
  const Floats two = {1, 2};
  EXPECT_TRUE(IsInvalid(Load({Array::Of("weight", two, {1, 2})}),
                        "has 2 inputs and 1 outputs, but this env and head need 1 and 2"));
  EXPECT_TRUE(IsInvalid(Load({Array::Of("weight", two, {2})}), "must be [outputs,inputs]"));
  EXPECT_TRUE(IsInvalid(Load({Array::Of("weight", Floats{1, NAN}, {2, 1})}), "NaN"));
  EXPECT_TRUE(
      IsInvalid(Load({Array::Of("a.weight", two, {2, 1}), Array::Of("b.weight", two, {2, 1})}),
                "takes 1 inputs"));
  EXPECT_TRUE(
      IsInvalid(Load({Array::Of("weight", two, {2, 1}), Array::Of("running_mean", two, {2})}),
                "\"running_mean\""));
  EXPECT_TRUE(
      IsInvalid(Load({Array::Of("weight", two, {2, 1})}, {{"epsilon", 2}}), "epsilon is 2"));
  EXPECT_TRUE(IsInvalid(MlpPolicyFactory({Head::kGreedy})({env}), "continuous"));
  EXPECT_TRUE(IsInvalid(MlpPolicyFactory({Head::kTanhGaussian})({env}), "finite action bounds"));
  Must(Load({Array::Of("weight", Floats{3e38F, 0}, {2, 1})}));
  EXPECT_TRUE(IsInvalid(Act(200), "NaN or infinite"));
}

}  // namespace
}  // namespace forebay
