#include "worker/backlog.h"

#include "tests/support/testing.h"

namespace forebay {
namespace {

class BacklogTest : public ::testing::Test {
 protected:
  // A Ready, then steps 0 and 1, step 2, and a Goodbye.
  void SetUp() override {
    for (const char* message :
         {"ready {}", "progress {chunks {policy_versions: [7, 7]}}", "progress {stop_answered: 1}",
          "progress {chunks {policy_versions: 8} stop_answered: 2}", "goodbye {}"}) {
      backlog.Add(Proto<v1::WorkRequest>(message));
    }
  }

  std::vector<std::string> Resent() {
    std::vector<std::string> kinds;
    while (const v1::WorkRequest* message = backlog.NextToResend()) {
      EXPECT_EQ(message->progress().stop_answered(), 0);
      kinds.push_back(message->has_progress()
                          ? std::to_string(message->progress().chunks(0).policy_versions(0))
                          : (message->has_ready() ? "ready" : "goodbye"));
    }
    return kinds;
  }

  Backlog backlog;
};

TEST_F(BacklogTest, WhatTheDaemonLacksIsSentAgainInOrder) {
  EXPECT_TRUE(Resent().empty());
  EXPECT_TRUE(backlog.Rewind(0));
  EXPECT_THAT(Resent(), ElementsAre("ready", "7", "8", "goodbye"));
  EXPECT_TRUE(backlog.Rewind(2));
  EXPECT_THAT(Resent(), ElementsAre("ready", "8", "goodbye"));
}

TEST_F(BacklogTest, ItCannotGoBackBehindWhatWasConfirmedNorAheadOfWhatWasSent) {
  backlog.Confirm(2);
  EXPECT_FALSE(backlog.Rewind(0));
  EXPECT_FALSE(backlog.Rewind(4));
  backlog.Restart();
  EXPECT_THAT(Resent(), ElementsAre("ready", "goodbye"));
}

TEST_F(BacklogTest, StepsThatWereOnAGpuCannotBeSentAgain) {
  backlog.Add(Proto<v1::WorkRequest>("progress {chunks {policy_versions: 9 gpu_columns {}}}"));
  EXPECT_FALSE(backlog.Rewind(3));
  EXPECT_TRUE(backlog.Rewind(4));
}

}  // namespace
}  // namespace forebay
