#include "cli/top/view.h"
#include "tests/support/testing.h"

namespace forebay::cli {
namespace {

using ::testing::Contains;
using ::testing::ContainsRegex;
using ::testing::Not;

// Two seconds apart.
std::vector<std::string> PageAfter(const std::vector<std::string>& statuses, size_t rows = 100) {
  TopView view;
  Time now;
  for (const std::string& status : statuses)
    view.Add(Proto<v1::ServerStatus>(status), now += std::chrono::seconds(2));
  return view.Lines(rows);
}

std::string WithWorkers(const std::string& name, int count, int dead = -1) {
  std::string text = fmt::format("collectors {{ name: '{}' ", name);
  for (int i = 0; i < count; ++i)
    text += fmt::format("workers {{ index: {} state: '{}' }} ", i, i == dead ? "dead" : "idle");
  return text + "}";
}

TEST(TopView, RatesSharesAndLagsAreThoseOfTheLastInterval) {
  const auto page = PageAfter({R"(
      tables { name: 'replay' inserted: 1000 sampled: 50 writers_blocked_seconds: 7 }
      collectors { name: 'train' frames: 1000 rounds: 10 preemptions: 10 mean_return: 10
        workers { index: 0 frames: 900 policy_frames: 900 policy_lag_sum: 9000 }
        workers { index: 1 frames: 100 } })",
                               R"(
      tables { name: 'replay' device: 'cpu' size: 2500 options { capacity: 10000 } inserted: 9000
               sampled: 51 writers_blocked_seconds: 7.5 bytes: 2048 }
      collectors { name: 'train' options { mode: 'sync' } frames: 9000 rounds: 14 preemptions: 11
        late_frames: 800 policy_version: 3 episodes: 1234 mean_return: 20
        workers { index: 0 state: 'running' frames: 2900 policy_frames: 2900 policy_lag_sum: 12000
                  pid: 7 host: 'a' }
        workers { index: 1 state: 'idle' frames: 6100 restarts: 2 pid: 8 host: 'b' } })"});
  for (const char* line :
       {"^ +2,500 +25% +4,000 +0.5 +25% +0% +2.0 KiB +\"replay\" on cpu$",
        "4,000 frames/s, 9,000 in all, weights version 3$",
        "2.0 rounds/s, 14 in all; 25% preempted, 10% of frames late$",
        "1,234 episodes, recent mean return 20.0 ▁█$", "^ +0 running +1,000 +25% +1.5 +0 +7 +a$",
        "^ +1 idle +3,000 +75% +- +2 +8 +b$"}) {
    EXPECT_THAT(page, Contains(ContainsRegex(line)));
  }
}

TEST(TopView, GivesNoRateForCountsThatDoNotGoOnFromEarlierOnes) {
  const std::string now = "history: 'a' collectors { name: 'train' frames: 100 }";
  for (const char* before : {"history: 'a'", "history: 'b' collectors { name: 'train' }",
                             "history: 'a' collectors { name: 'train' frames: 101 }"}) {
    EXPECT_THAT(PageAfter({before, now}), Contains(HasSubstr(": - frames/s"))) << before;
  }
  EXPECT_THAT(PageAfter({now, now}), Contains(HasSubstr(": 0.0 frames/s")));
}

TEST(TopView, AShortScreenKeepsEveryCollectorAndTheWorkersInTrouble) {
  const std::string status = WithWorkers("many", 100, 99) + WithWorkers("few", 2);
  const auto page = PageAfter({status}, 15);
  ASSERT_EQ(page.size(), 15);
  EXPECT_THAT(page[4], ContainsRegex("^ +99 dead"));
  EXPECT_EQ(page[9], "  not shown: 95 idle");
  EXPECT_THAT(page.back(), ContainsRegex("^ +1 idle"));
  for (size_t rows = 0; rows < 120; ++rows) {
    // Seven rows go to headings, and an odd one cannot be shared while both collectors lack room.
    const bool one_is_over = rows == 10;
    EXPECT_EQ(PageAfter({status}, rows).size(), std::min<size_t>(rows, 109) - one_is_over) << rows;
  }
}

TEST(TopView, NamesCannotDriveTheTerminalAndReturnsMayBeAnything) {
  std::vector<std::string> statuses;
  for (const char* mean : {"nan", "1e308", "-1e308", "inf"}) {
    statuses.push_back(fmt::format(R"(
        checkpoints {{ error: '\033[2J' }} tables {{ name: '\033[2J' device: '\033[2J' }}
        collectors {{ name: '\033[2J' mean_return: {} workers {{ host: '\033[2J' }} }})",
                                   mean));
  }
  const auto page = PageAfter(statuses);
  EXPECT_THAT(page, Each(Not(HasSubstr("\033"))));
  EXPECT_THAT(page, Contains(HasSubstr("recent mean return inf")));
}

}  // namespace
}  // namespace forebay::cli
