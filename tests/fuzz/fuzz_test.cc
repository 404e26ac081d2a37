#include "tests/fuzz/targets.h"
#include "tests/support/testing.h"

namespace forebay::fuzz {
namespace {

class Fuzz : public ::testing::TestWithParam<int> {
 protected:
  const Target target_ = AllTargets()[GetParam()];
  const std::vector<Input> inputs_ = InputsOf(target_.name);
};

// A seed that is refused would leave the fuzzer at the door.
TEST_P(Fuzz, SeedsAreAcceptedAndFindingsAreHarmless) {
  ASSERT_FALSE(inputs_.empty());
  for (const Input& input : inputs_) {
    SCOPED_TRACE(input.name);
    EXPECT_TRUE(target_.run(input.bytes) || !input.name.starts_with("seed-"));
  }
}

TEST_P(Fuzz, MutantsAreHarmlessAndSomeAreAccepted) {
  Random random(1);
  int accepted = 0;
  constexpr int kMutants = 100;
  for (int i = 0; i < kMutants; ++i) {
    const std::string mutant = target_.mutate(inputs_[i % inputs_.size()].bytes, random);
    accepted += target_.run(mutant) ? 1 : 0;
  }
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, kMutants);
}

INSTANTIATE_TEST_SUITE_P(Targets, Fuzz, ::testing::Range(0, 3),
                         [](const auto& info) { return AllTargets()[info.param].name; });

}  // namespace
}  // namespace forebay::fuzz
