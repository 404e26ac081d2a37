#include "core/util/random.h"
#include "tests/support/threaded_daemon.h"

namespace forebay::server {
namespace {

// Each write replaces half of the table, and is sent as soon as the sample before it is drawn. So
// gathers are under way while the write that must follow them comes, and the other way round.
std::vector<Ints> SamplesBetweenWrites(int copy_threads) {
  constexpr int64_t kRows = 128;
  const TempFolder folder;
  ThreadedDaemon daemon(folder, {.copy_threads = copy_threads});
  daemon.CreateTable("capacity: 256 seed: 7");
  std::vector<std::shared_ptr<LoopbackCall>> calls;
  for (int64_t i = 0; i < 12; ++i) {
    daemon.Ask<v1::ExtendResponse>("Extend", ThreadedDaemon::WriteOf(WideRows(i * kRows, kRows)));
    calls.push_back(daemon.Open("Sample", SampleOfTable(400)));
    while (daemon.Describe().tables(0).sampled() < (i + 1) * 400) std::this_thread::yield();
  }
  std::vector<Ints> samples;
  for (const auto& call : calls) {
    v1::Batch message;
    EXPECT_TRUE(call->Read(message));
    samples.push_back(NumbersOfWideRows(message));
    // A row's key says which write it must be from.
    EXPECT_EQ(samples.back(),
              NumbersOfKeys(Integers(Must(DecodeBatch(message, nullptr)), column::kKey)));
  }
  return samples;
}

TEST(CopyEngine, ASeedGivesTheSameSamplesWithOneThreadAsWithMany) {
  EXPECT_EQ(SamplesBetweenWrites(1), SamplesBetweenWrites(8));
}

TEST(CopyEngine, NoWideRowIsTornAmongWritesSamplesCheckpointsAndCancellations) {
  const TempFolder folder;
  ThreadedDaemon daemon(folder);
  daemon.CreateTable("capacity: 200");
  const auto write = [&] {
    Random random(1);
    for (int64_t first = 0; first < 2000;) {
      const auto rows = static_cast<int64_t>(1 + random.Below(150));
      daemon.Ask<v1::ExtendResponse>("Extend", ThreadedDaemon::WriteOf(WideRows(first, rows)));
      first += rows;
    }
  };
  const auto sample = [&](int64_t rows) {
    for (int i = 0; i < 20; ++i) {
      const auto message = daemon.Ask<v1::Batch>("Sample", SampleOfTable(rows));
      EXPECT_EQ(NumbersOfWideRows(message),
                NumbersOfKeys(Integers(Must(DecodeBatch(message, nullptr)), column::kKey)));
      daemon.Open("Sample", SampleOfTable(rows))->Cancel();
    }
  };
  const auto checkpoint = [&] {
    for (int i = 0; i < 4; ++i)
      daemon.Ask<v1::CheckpointResponse>("Checkpoint", v1::CheckpointRequest());
  };
  RunSideBySide({write, std::bind_front(sample, 8), std::bind_front(sample, 200), checkpoint});
  WaitUntil([&] { return daemon.Describe().borrowed_bytes() == 0; });
}

}  // namespace
}  // namespace forebay::server
