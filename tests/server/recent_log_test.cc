#include "server/collector/recent_log.h"

#include "tests/support/testing.h"

namespace forebay::server {
namespace {

Ints EntriesOf(const RecentLog<int64_t>& log) {
  Ints entries;
  for (int64_t number = log.first(); number < log.end(); ++number)
    entries.push_back(log.at(number));
  return entries;
}

TEST(RecentLog, KeepsTheNewestAndACopyKeepsWhatItHad) {
  RecentLog<int64_t> log(200);
  log.StartAt(7);
  for (int64_t number = 7; number < 700; ++number) {
    const RecentLog<int64_t> copy = log;
    const int64_t held = std::min<int64_t>(number - 7, 200);
    log.Add(number);
    ASSERT_EQ(EntriesOf(copy), Range(number - held, held));
  }
  EXPECT_EQ(EntriesOf(log), Range(500, 200));
}

}  // namespace
}  // namespace forebay::server
