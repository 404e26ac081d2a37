#include <sys/resource.h>

#include <filesystem>
#include <future>
#include <set>

#include "core/util/random.h"
#include "tests/support/restartable.h"

namespace forebay {
namespace {

Table TableOf(const Client& client, const std::string& options,
              const std::string& name = "replay") {
  return Must(client.CreateTable(name, Proto<TableOptions>(options)));
}

v1::CheckpointStatus CheckpointsOf(const Client& client) {
  return Must(client.GetStatus(kPatient)).checkpoints();
}

std::set<std::string> FilesIn(const std::string& folder) {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder))
    names.insert(entry.path().filename());
  return names;
}

// Of 1 KiB, each filled with its id.
Batch WideRows(int64_t first, int64_t count) {
  Ints values;
  for (int64_t id = first; id < first + count; ++id) values.insert(values.end(), 128, id);
  return Must(Batch::FromArrays({count}, {Array::Of("id", values, {128})}));
}

TEST(Checkpoints, EachOfAHundredKillsInTheMiddleOfOneLeavesAWholeOne) {
  constexpr int64_t kRows = 4000;
  constexpr char kOptions[] = "checkpoint_buffer: 262144";
  Restartable daemon(kOptions);
  Random random(1);
  int64_t next_id = kRows;
  Must(TableOf(daemon.Direct(), "capacity: 4000 sampler: 'without_replacement'")
           .Extend(WideRows(0, kRows)));
  int64_t finished = Must(daemon.Direct().Checkpoint(kPatient)).number();
  const int64_t bytes = CheckpointsOf(daemon.Direct()).last().bytes();
  // A sanitizer has seen every path after a few, and makes each start of the daemon slow.
  for (int kills = 0; kills < (kSanitized ? 10 : 100);) {
    const Client client = daemon.Direct();
    const Table table = Must(client.GetTable("replay"));
    const int64_t restored = CheckpointsOf(client).last().number();
    ASSERT_GE(restored, finished);
    finished = restored;
    // Rows are written in order, so any one moment has a run of ids, each of them whole.
    const Ints ids = Integers(Must(table.Sample(kRows)), "id");
    const std::set<int64_t> distinct(ids.begin(), ids.end());
    ASSERT_EQ(distinct.size(), kRows);
    ASSERT_EQ(*distinct.rbegin() - *distinct.begin(), kRows - 1);
    ASSERT_GE(*distinct.rbegin() + 1, next_id);
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] != ids[i - i % 128]) FAIL() << "a row is torn";
    }
    next_id = *distinct.rbegin() + 1;

    auto writer = std::async([&] {
      for (int64_t id = next_id; table.Extend(WideRows(id, 100)).ok();) id += 100;
    });
    auto saver = std::async([&] {
      for (auto saved = client.Checkpoint(); saved.ok(); saved = client.Checkpoint())
        finished = saved->number();
    });
    // Half of the kills let a checkpoint finish first.
    const int64_t number = restored + 1 + random.Below(2);
    const std::string path = fmt::format("{}/checkpoint-{:08}", daemon.state_dir(), number);
    const auto written = static_cast<uintmax_t>(random.Below(bytes * 11 / 10));
    for (std::error_code missing;
         !std::filesystem::exists(path) &&
         saver.wait_for(std::chrono::microseconds(100)) == std::future_status::timeout;) {
      if (std::filesystem::file_size(path + ".partial", missing) >= written && !missing) break;
    }
    daemon.End(SIGKILL);
    writer.get();
    saver.get();
    const std::set<std::string> files = FilesIn(daemon.state_dir());
    kills += std::count_if(files.begin(), files.end(),
                           [](const auto& name) { return name.ends_with(".partial"); });
    Must(daemon.Start(kOptions));
    for (const v1::CheckpointStatus status = CheckpointsOf(daemon.Direct());
         const auto& warning : status.restore_warnings()) {
      ASSERT_THAT(warning, HasSubstr("did not stop cleanly"));
    }
  }
}

TEST(Checkpoints, AFullDiskFailsTheCheckpointAndNotTheDaemon) {
  Restartable daemon;
  const Client client = daemon.Connect();
  const Table table = TableOf(client, "capacity: 1000");
  Must(table.Extend(WideRows(0, 10)));
  for (int i = 0; i < 2; ++i) Must(client.Checkpoint(kPatient));
  const auto limit_files_to = [&](rlim_t bytes) {
    const rlimit limit = {bytes, RLIM_INFINITY};
    ASSERT_EQ(prlimit(daemon.process().pid(), RLIMIT_FSIZE, &limit, nullptr), 0);
  };
  limit_files_to(200'000);
  Must(table.Extend(WideRows(10, 500)));
  EXPECT_TRUE(Fails(client.Checkpoint(kPatient), StatusCode::kResourceExhausted,
                    "cannot write " + daemon.state_dir()));
  EXPECT_THAT(FilesIn(daemon.state_dir()), ElementsAre("checkpoint-00000002", "lock", "manifest"));
  EXPECT_EQ(CheckpointsOf(client).failed(), 1);
  EXPECT_THAT(CheckpointsOf(client).error(), HasSubstr("File too large"));
  Must(table.Extend(WideRows(510, 1)));

  limit_files_to(RLIM_INFINITY);
  EXPECT_EQ(Must(client.Checkpoint(kPatient)).number(), 3);
  EXPECT_EQ(CheckpointsOf(client).error(), "");
  limit_files_to(200'000);
  EXPECT_EQ(daemon.End(SIGTERM).code, 1);
  Must(daemon.Start());
  EXPECT_EQ(Must(table.Size(kPatient)), 511);
}

TEST(Checkpoints, TheTimerSavesWhatHasChanged) {
  Restartable daemon("checkpoint_interval: 0.01");
  const Client client = daemon.Connect();
  const Table table = TableOf(client, "capacity: 10");
  Must(table.Extend(NumberedRows(0, {3})));
  const int64_t before = Must(client.Checkpoint()).number();
  const Collector idle = Must(
      client.CreateCollector("idle", Proto<CollectorOptions>("mode: 'async' frames_per_batch: 1")));
  WaitUntil([&] { return CheckpointsOf(client).last().number() > before; });
  // Long enough for the timer to find nothing new, several times.
  EXPECT_TRUE(Fails(idle.Next({.wait = {0.1}}), StatusCode::kDeadlineExceeded, ""));
  EXPECT_EQ(CheckpointsOf(client).last().number(), before + 1);
  Must(table.Extend(NumberedRows(3, {1})));
  WaitUntil([&] { return CheckpointsOf(client).last().number() > before + 1; });
  daemon.Restart(SIGKILL);
  EXPECT_EQ(Must(table.Size(kPatient)), 4);
}

TEST(Checkpoints, AHangupLosesNothing) {
  Restartable daemon;
  const Table table = TableOf(daemon.Connect(), "capacity: 10");
  Must(table.Extend(NumberedRows(0, {3})));
  daemon.Restart(SIGHUP);
  EXPECT_EQ(Must(table.Size(kPatient)), 3);
}

TEST(Checkpoints, TwoDaemonsCannotShareAStateDirectory) {
  Restartable daemon;
  EXPECT_TRUE(Fails(daemon.Start(), StatusCode::kFailedPrecondition,
                    "another daemon is using the state directory"));
  EXPECT_TRUE(daemon.Connect().Checkpoint(kPatient).ok());
  EXPECT_TRUE(
      Fails(Cluster().client().Checkpoint(), StatusCode::kFailedPrecondition, "no state_dir"));
}

TEST(Checkpoints, AGpuTableIsRefusedWithoutAGpuUntilItIsToldWhereToGo) {
  Restartable daemon("", FOREBAY_SIM_PROGRAM);
  const Table table = TableOf(daemon.Connect(), "capacity: 10 device: 'cuda:1'");
  Must(table.Extend(NumberedRows(0, {15})));
  EXPECT_TRUE(daemon.End(SIGTERM).ok());
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  EXPECT_TRUE(Fails(daemon.Start(), StatusCode::kFailedPrecondition,
                    "restore_device can put it elsewhere"));
  unsetenv("CUDA_VISIBLE_DEVICES");
  Must(daemon.Start("restore_device: 'cpu'"));
  EXPECT_EQ(Must(table.GetStatus(kPatient)).device(), "cpu");
  EXPECT_TRUE(AreNumberedRows(Must(table.Sample(100))));
}

TEST(Checkpoints, AConfigurationThatDiffersInWhatCannotChangeIsRefused) {
  const auto declare = [](int capacity) {
    return fmt::format("tables {{key: 'replay' value {{capacity: {}}}}}", capacity);
  };
  Restartable daemon(declare(10));
  Must(Must(daemon.Connect().GetTable("replay")).Extend(NumberedRows(0, {3})));
  daemon.End(SIGTERM);
  EXPECT_TRUE(Fails(daemon.Start("tables {key: 'replay' value {capacity: 10 seed: 1}}"),
                    StatusCode::kAlreadyExists, "seed unset, not 1; configure cannot change"));
  for (const char* typo :
       {"tables {key: 'replay' value {capacity: 10 device: 'gpu'}}", "restore_device: 'gpu'"}) {
    EXPECT_TRUE(IsInvalid(daemon.Start(typo), "\"gpu\""));
  }
  Must(daemon.Start(declare(20)));
  EXPECT_THAT(
      NumbersOfKeys(Must(Must(daemon.Connect().GetTable("replay")).Extend(NumberedRows(3, {1})))),
      ElementsAre(3));
}

}  // namespace
}  // namespace forebay
