#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "cli/status_text.h"
#include "prometheus/text_serializer.h"
#include "server/metrics/families.h"
#include "tests/e2e/access_support.h"

namespace forebay {
namespace {

std::string MetricsText(const std::string& status, server::WorkerLabels& labels) {
  return prometheus::TextSerializer().Serialize(
      server::ToMetricFamilies(Proto<v1::ServerStatus>(status), labels));
}

TEST(Reporting, WorkersPastMaxWorkerLabelsAreSummed) {
  server::WorkerLabels labels(3);
  const std::string b = "collectors {name: 'b' workers {frames: 1} workers {index: 1 frames: 2}}";
  MetricsText(b, labels);
  const std::string a =
      "collectors {name: 'a' workers {frames: 4} workers {index: 1 frames: 8} workers {index: 2 "
      "frames: 16}}";
  EXPECT_THAT(MetricsText(a + b, labels),
              HasSubstr("counter\n"
                        "forebay_worker_frames_total{collector=\"a\",worker=\"0\"} 4\n"
                        "forebay_worker_frames_total{collector=\"a\",worker=\"other\"} 24\n"
                        "forebay_worker_frames_total{collector=\"b\",worker=\"0\"} 1\n"
                        "forebay_worker_frames_total{collector=\"b\",worker=\"1\"} 2\n#"));
  EXPECT_THAT(MetricsText(a, labels), HasSubstr("worker=\"2\"} 16"));
}

TEST(Reporting, CheckpointsAreInTheMetricsTheManualAndTheStatus) {
  const std::string checkpoints =
      "state_dir: 'd' written: 2 failed: 3 in_progress: true error: 'full\\033' restore_warnings: "
      "'torn' last {number: 7 path: 'd/7' bytes: 2048 time: 86400 seconds: 1.5}";
  server::WorkerLabels labels(0);
  const std::string metrics =
      MetricsText("reserved_bytes: 9 checkpoints {" + checkpoints + "}", labels);
  std::ostringstream manual;
  manual << std::ifstream(FOREBAY_SOURCE "/docs/metrics.md").rdbuf();
  for (const auto& [name, value] : {std::pair("checkpoints_written_total", "2"),
                                    {"checkpoints_failed_total", "3"},
                                    {"checkpoint_in_progress", "1"},
                                    {"checkpoint_last_timestamp_seconds", "86400"},
                                    {"checkpoint_last_duration_seconds", "1.5"},
                                    {"checkpoint_last_bytes", "2048"},
                                    {"reserved_bytes", "9"}}) {
    EXPECT_THAT(metrics, HasSubstr(fmt::format("\nforebay_{} {}\n", name, value)));
    EXPECT_THAT(manual.str(), HasSubstr(fmt::format("`forebay_{}`", name)));
  }
  EXPECT_EQ(
      cli::CheckpointsText(Proto<v1::CheckpointStatus>(checkpoints)),
      "checkpoints in \"d\": 2 written, 3 failed, one in progress\n"
      "  newest: checkpoint 7 of 1970-01-02 00:00:00 UTC: 2.0 KiB, written in 1.50 s, at d/7\n"
      "  the last attempt failed: full\\x1b\n"
      "  warning from the restore: torn\n");
}

TEST(Reporting, ACheckpointNeedsAStateDir) {
  const auto daemon = DaemonWith("");
  EXPECT_TRUE(
      Fails(Must(ClientOf(*daemon)).Checkpoint(), StatusCode::kFailedPrecondition, "state_dir"));
  EXPECT_TRUE(ExitsSaying(
      RunToEnd({FOREBAY_PROGRAM, "checkpoint", "--server", daemon->address(), "--timeout", "60"}),
      "state_dir"));
  EXPECT_TRUE(ExitsSaying(CheckServeWith({"--restore-device", "cpu"}), "needs state_dir"));
}

TEST(Reporting, NamesFromClientsStayText) {
  const TempFolder folder;
  const std::string address = "unix:" + folder.Path("socket");
  const auto daemon = Must(
      Subprocess::Start({FOREBAY_PROGRAM, "serve", "--listen", address, "--metrics", "127.0.0.1:0"},
                        Subprocess::Capture::kStdoutAndStderr));
  const Client client =
      Must(Client::Connect(address, {.connect_timeout = 60, .on_warning = [](const auto&) {}}));
  const std::string name = R"(../x"} 1 \ {} %s)";
  const Collector collector = Must(
      client.CreateCollector(name, Proto<CollectorOptions>("num_workers: 1 frames_per_batch: 1")));
  const auto channel = Must(Channel::Connect(address, kPatient));
  const std::string codes = "\x1b[2J\nforged";
  v1::CreateTableRequest create = Proto<v1::CreateTableRequest>("options {capacity: 1}");
  create.set_table(codes);
  v1::Empty ignored;
  EXPECT_TRUE(
      IsInvalid(channel->Call("CreateTable", create, ignored, kPatient), "\\x1b[2J\\nforged"));

  v1::WorkRequest hello;
  hello.mutable_hello()->set_collector(name);
  hello.mutable_hello()->set_host(codes);
  hello.mutable_hello()->set_pid(1);
  auto stream = Must(channel->Open("Work"));
  while (!stream->CanWrite()) stream->Poll(ignored, kNever);
  stream->Write(hello);
  WaitUntil([&] { return Must(collector.GetStatus()).workers_size() == 1; });
  stream.reset();
  WaitUntil([&] { return Must(collector.GetStatus()).worker_failures() == 1; });

  EXPECT_THAT(MetricsOf(client), HasSubstr(R"({collector="../x\"} 1 \\ {} %s"})"));
  const std::string status = RunToEnd({FOREBAY_PROGRAM, "status", "--server", address}).output;
  daemon->Signal(SIGTERM);
  std::string log;
  while (const std::optional<std::string> line = daemon->ReadLine()) log += *line + "\n";
  for (const std::string& shown : {status, log}) {
    EXPECT_THAT(shown, AllOf(HasSubstr(name), HasSubstr("\\x1b[2J\\nforged"),
                             ::testing::Not(HasSubstr("\x1b"))));
  }
}

// A script stands in for a daemon with a state_dir, and runs `on_term` when told to stop.
std::unique_ptr<LocalDaemon> ScriptedDaemon(const TempFolder& folder, const std::string& on_term) {
  const std::string script = folder.Write(
      "daemon", fmt::format("#!/bin/sh\ntrap '{}' TERM\necho 'options state_dir: \"d\"'\n"
                            "echo 'listening on 127.0.0.1:1'\nwhile :; do sleep 1 & wait; done\n",
                            on_term));
  std::filesystem::permissions(script, std::filesystem::perms::owner_all);
  return Must(LocalDaemon::Start(script));
}

TEST(Reporting, AFailedLastCheckpointIsToldOnce) {
  const TempFolder folder;
  EXPECT_TRUE(ScriptedDaemon(folder, "exit 0")->Close().ok());
  const auto failing = ScriptedDaemon(folder, "echo failed with 8: the disk is full; exit 1");
  EXPECT_TRUE(Fails(failing->Close(), StatusCode::kDataLoss, "the disk is full"));
  EXPECT_TRUE(failing->Close().ok());
  EXPECT_TRUE(
      Fails(ScriptedDaemon(folder, "kill -9 $$")->Close(), StatusCode::kDataLoss, "SIGKILL"));

  const auto killed = ScriptedDaemon(folder, "exit 1");
  killed->process().Signal(SIGKILL);
  EXPECT_TRUE(Fails(killed->Close(), StatusCode::kDataLoss, "SIGKILL"));
}

TEST(Reporting, ALongLastCheckpointIsWaitedFor) {
  const TempFolder folder;
  const auto daemon = ScriptedDaemon(folder, ":");
  // Past the ten seconds that a daemon with no state_dir gets.
  EXPECT_TRUE(Fails(daemon->Close({11}), StatusCode::kDeadlineExceeded, "the daemon to end"));
  daemon->process().Signal(SIGKILL);
}

TEST(Reporting, APrivateDaemonTellsWhatItsConfigFileSet) {
  const TempFolder folder;
  const std::string config =
      folder.Write("config", fmt::format("state_dir = '{}'", folder.Path("a \"b")));
  EXPECT_EQ(Must(LocalDaemon::Start(FOREBAY_PROGRAM, {"--config", config}))->options().state_dir(),
            folder.Path("a \"b"));
}

}  // namespace
}  // namespace forebay
