#include <atomic>
#include <future>
#include <set>

#include "tests/support/restartable.h"

namespace forebay {
namespace {

enum class Loss { kCut, kRestart };

class Reconnect : public ::testing::TestWithParam<Loss> {
 protected:
  Table Create(const std::string& options) {
    return Must(client.CreateTable("replay", Proto<TableOptions>(options)));
  }
  v1::TableStatus Seen() { return Must(Must(daemon.Direct().GetTable("replay")).GetStatus()); }

  void Lose() {
    if (GetParam() == Loss::kRestart) daemon.Restart(SIGTERM);
    daemon.proxy().Break(Proxy::Fault::kCut);
  }

  // The daemon carries `call` out, and its answer is lost.
  template <typename Call>
  auto WithoutItsAnswer(Call call, const std::function<bool()>& carried_out) {
    daemon.proxy().Break(Proxy::Fault::kStallAnswers);
    auto result = std::async(std::launch::async, call);
    WaitUntil(carried_out);
    Lose();
    return Must(result.get());
  }

  Restartable daemon;
  const Client client = daemon.Connect();
};

TEST_P(Reconnect, AWriteWhoseAnswerIsLostIsStoredOnce) {
  const Table table = Create("capacity: 100");
  const Ints keys = WithoutItsAnswer([&] { return table.Extend(NumberedRows(0, {2})); },
                                     [&] { return Seen().size() > 0; });
  EXPECT_THAT(NumbersOfKeys(keys), ElementsAre(0, 1));
  EXPECT_THAT(Must(table.Extend(NumberedRows(2, {1}))), ElementsAre(keys[1] + 1));
  EXPECT_EQ(WithoutItsAnswer([&] { return table.Clear(); }, [&] { return Seen().size() == 0; }), 3);
}

TEST_P(Reconnect, AQueuesSampleWhoseAnswerIsLostIsGivenAgain) {
  const Table table = Create("capacity: 100 sampler: 'fifo' max_times_sampled: 1");
  Must(table.Extend(NumberedRows(0, {6})));
  EXPECT_THAT(Integers(Must(table.Sample(2)), "id"), ElementsAre(0, 1));
  const Batch again =
      WithoutItsAnswer([&] { return table.Sample(2); }, [&] { return Seen().sampled() == 4; });
  EXPECT_THAT(Integers(again, "id"), ElementsAre(2, 3));
  EXPECT_THAT(Integers(Must(table.Sample(2)), "id"), ElementsAre(4, 5));
}

TEST_P(Reconnect, WeightsWhoseAnswerIsLostGetOneVersion) {
  const Collector collector = Must(client.CreateCollector(
      "train", Proto<CollectorOptions>("num_workers: 1 frames_per_batch: 1")));
  const auto published = [&] {
    return Must(daemon.Direct().GetStatus()).collectors(0).policy_version() > 0;
  };
  EXPECT_EQ(WithoutItsAnswer([&] { return collector.PublishParams({}); }, published), 1);
  EXPECT_EQ(Must(collector.PublishParams({})), 2);
}

TEST_P(Reconnect, AStreamGoesOnWithEachBatchsOwnBeta) {
  const Table table = Create("capacity: 2 sampler: 'prioritized' alpha: 1 eps: 0");
  Must(table.Extend(NumberedRows(0, {2}), {.priorities = std::vector{1.0, 2.0}}));
  SampleStream samples = Must(table.Samples(64, {.prefetch = 3, .beta_schedule = [](int64_t n) {
                                                   return 0.1 * static_cast<double>(n);
                                                 }}));
  for (int n = 0; n < 20; ++n) {
    if (n % 7 == 2) Lose();
    const std::vector<double> weights =
        Reals(Must(samples.Next(kPatient)).value(), column::kWeight);
    ASSERT_NEAR(*std::min_element(weights.begin(), weights.end()), std::pow(2, -0.1 * n), 1e-6);
  }
}

TEST_P(Reconnect, WorkersLoseNoStepAndNoStackedImage) {
  const Table table = Create(
      "capacity: 100000 sampler: 'without_replacement' frame_stack: 1 frame_columns: "
      "'observation/id' frame_capacity: 400000");
  Must(client.CreateCollector(
      "train",
      Proto<CollectorOptions>("mode: 'async' tables: 'replay' on_worker_failure: 'continue'")));
  const auto workers =
      daemon.Work("train", 2, ScriptedEnv("length=1000000 delay=300", {"--max-restarts", "0"}));
  for (int losses = 0; losses < 3; ++losses) {
    const int64_t size = Seen().size();
    WaitUntil([&] { return Seen().size() > size + 200; });
    // Steps that are held here are sent again.
    daemon.proxy().Break(Proxy::Fault::kStall);
    Lose();
  }
  const int64_t size = Seen().size();
  WaitUntil([&] { return Seen().size() > size + 200; });
  workers->Signal(SIGTERM);
  EXPECT_TRUE(workers->Wait()->ok());
  const Batch frames = AllFramesOf(table);
  const Ints origins = Integers(frames, "observation/id");
  const Ints steps = Integers(frames, column::kStep);
  const Ints ids = Integers(frames, column::kTrajId);
  std::map<int64_t, std::set<int64_t>> steps_by_id;
  for (int64_t row = 0; row < frames.rows(); ++row) {
    ASSERT_EQ(origins[4 * row + 2], steps[row]);
    steps_by_id[ids[row]].insert(steps[row]);
  }
  ASSERT_LE(steps_by_id.size(), 2);
  int64_t stored = 0;
  for (const auto& [id, taken] : steps_by_id) stored += *taken.rbegin() + 1;
  EXPECT_EQ(stored, Seen().size());
}

TEST_P(Reconnect, WarningsStillReachTheTrainer) {
  std::promise<std::string> heard;
  const Client watching = daemon.Connect({.on_warning = [&](const v1::Warning& w) {
    if (w.message().find("no licence") != std::string::npos) heard.set_value(w.message());
  }});
  const Collector collector = Must(watching.CreateCollector(
      "train", Proto<CollectorOptions>("num_workers: 1 frames_per_batch: 1")));
  Lose();
  const auto workers = daemon.Work("train", 1, ScriptedEnv("refuse=1", {"--max-restarts", "0"}));
  EXPECT_EQ(heard.get_future().wait_for(std::chrono::minutes(1)), std::future_status::ready);
}

INSTANTIATE_TEST_SUITE_P(Losses, Reconnect, ::testing::Values(Loss::kCut, Loss::kRestart),
                         [](const auto& info) {
                           return info.param == Loss::kCut ? "Cut" : "Restart";
                         });

TEST(Reconnecting, ACallGivesUpAtItsTimeoutOrAtTheClientsAndWorksAgainLater) {
  Restartable daemon;
  const Table table = Must(daemon.Connect({.connection = {.reconnect_timeout = 0.2}})
                               .CreateTable("replay", Proto<TableOptions>("capacity: 9")));
  const Table patient = Must(daemon.Connect().GetTable("replay"));
  SampleStream samples = Must(patient.Samples(1));
  daemon.End(SIGTERM);
  EXPECT_TRUE(Fails(table.Size(), StatusCode::kUnavailable, "not come back within 0.2 s"));
  EXPECT_TRUE(Fails(patient.Extend(NumberedRows(0, {1}), {.wait = {0.1}}), StatusCode::kUnavailable,
                    "unavailable"));
  EXPECT_TRUE(Fails(samples.Next({0.1}), StatusCode::kUnavailable, "unavailable"));
  EXPECT_TRUE(
      Fails(patient.Size({.interrupted = [] { return true; }}), StatusCode::kCancelled, ""));
  Must(daemon.Start());
  Must(patient.Extend(NumberedRows(0, {1})));
  EXPECT_TRUE(AreNumberedRows(Must(samples.Next(kPatient)).value()));
}

TEST(Reconnecting, AClientIsToldOfEachCrashOnceAndOfNoCleanRestart) {
  Restartable daemon;
  std::atomic<int> warnings = 0;
  const Client client = daemon.Connect({.on_warning = [&](const v1::Warning& warning) {
    EXPECT_THAT(warning.message(), HasSubstr("gone back to a checkpoint"));
    ++warnings;
  }});
  const Table table = Must(client.CreateTable("replay", Proto<TableOptions>("capacity: 9")));
  int crashes = 0;
  for (const int signal : {SIGTERM, SIGKILL, SIGTERM, SIGKILL}) {
    daemon.Restart(signal);
    crashes += signal == SIGKILL ? 1 : 0;
    for (int i = 0; i < 2; ++i) Must(table.Extend(NumberedRows(0, {1})));
    EXPECT_EQ(warnings, crashes);
  }
}

TEST(Reconnecting, OldKeysReachNoFrameOfADaemonThatHasNoneOfTheirState) {
  const auto options = Proto<v1::ServerOptions>("tables {key: 'replay' value {capacity: 9}}");
  const auto first = Must(LocalDaemon::Start(FOREBAY_PROGRAM, {}, options));
  const auto second = Must(LocalDaemon::Start(FOREBAY_PROGRAM, {}, options));
  Proxy proxy;
  proxy.PointAt(first->address());
  const Table old = Must(Must(Client::Connect(proxy.address())).GetTable("replay"));
  const Ints keys = Must(old.Extend(NumberedRows(0, {3})));
  proxy.PointAt(second->address());
  first->Stop();
  const Table fresh = Must(Must(Client::Connect(proxy.address())).GetTable("replay"));
  Must(fresh.Extend(NumberedRows(7, {3})));
  EXPECT_TRUE(IsInvalid(fresh.Delete(keys), "is not one of its keys"));
  EXPECT_TRUE(Fails(old.Delete(keys), StatusCode::kFailedPrecondition, "connect again"));
  EXPECT_EQ(Must(fresh.Size()), 3);
}

TEST(Reconnecting, AWorkerWhoseWeightsACrashTookIsRestartedUncounted) {
  Restartable daemon;
  const Client client = daemon.Connect();
  const Collector collector = Must(client.CreateCollector(
      "train", Proto<CollectorOptions>("num_workers: 1 frames_per_batch: 2")));
  Must(client.Checkpoint());
  Must(collector.PublishParams({}));
  const auto supervisor =
      daemon.Work("train", 1, {"--env", "CartPole-v1", "--policy", "mlp", "--max-restarts", "0"});
  EXPECT_THAT(Integers(NextBatch(collector), column::kPolicyVersion), Each(1));
  daemon.Restart(SIGKILL);
  EXPECT_THAT(Integers(NextBatch(collector), column::kPolicyVersion), Each(0));
}

TEST(Reconnecting, AWritersEpisodeThatACrashCutIntoIsNeitherLinkedNorWhole) {
  Restartable daemon;
  const Client client = daemon.Connect();
  const Table table = Must(client.CreateTable("replay", Proto<TableOptions>("capacity: 99")));
  const auto write = [&](const Ints& ids, const std::vector<uint8_t>& done) {
    Must(table.Extend(Must(Batch::FromArrays({std::ssize(ids)}, {Array::Of("id", ids),
                                                                 Array::Of(column::kDone, done)})),
                      {.writer = "env"}));
  };
  write({0, 1}, {0, 1});
  Must(client.Checkpoint());
  write({2}, {0});
  daemon.Restart(SIGKILL);
  write({3, 4, 5, 6}, {0, 1, 0, 1});
  const Ints ids = Integers(Must(table.SampleEpisodes(100)), "id");
  EXPECT_THAT(std::set(ids.begin(), ids.end()), ElementsAre(0, 1, 5, 6));
}

}  // namespace
}  // namespace forebay
