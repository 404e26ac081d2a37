#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "tests/support/testing.h"

namespace forebay {
namespace {

TEST(Memory, AForkedChildCanUseAPoolThatAnotherThreadWasIn) {
  if (kSanitized) GTEST_SKIP() << "the sanitizers' own locks do not survive a fork";
  const auto use_pool = [] { return AllocateBuffer(1, {}).ok(); };
  ASSERT_TRUE(use_pool());
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) use_pool();
  });
  for (int i = 0; i < 300; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(30);
      _exit(use_pool() ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace forebay
