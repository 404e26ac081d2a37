#include <csignal>

#include "google/protobuf/util/json_util.h"
#include "tests/support/cluster.h"

namespace forebay {
namespace {

void ExpectRefusal(std::vector<std::string> arguments, const std::string& cause) {
  arguments.insert(arguments.begin(), FOREBAY_PROGRAM);
  const Finished run = RunToEnd(arguments);
  EXPECT_NE(run.exit.code, 0) << run.output;
  EXPECT_THAT(run.output, HasSubstr(cause));
}

TEST(Commands, ServeNamesWhatIsWrong) {
  Cluster cluster;
  const TempFolder folder;
  const std::string& url = cluster.client().metrics_url();
  const std::string busy_metrics = url.substr(7, url.rfind('/') - 7);
  const std::string any = "127.0.0.1:0";
  ExpectRefusal({"serve", "--listen", cluster.daemon().address(), "--metrics", any},
                cluster.daemon().address() + ": Address already in use");
  ExpectRefusal({"serve", "--listen", any, "--metrics", busy_metrics},
                busy_metrics + ": Address already in use");
  ExpectRefusal({"serve", "--listen", "0.0.0.0:0"}, "--insecure");
  ExpectRefusal({"serve", "--port", "1"}, "--port");
  ExpectRefusal({"serve", "--config", folder.Path("none")}, "No such file");
  ExpectRefusal({"serve", "--config", folder.Write("a", "[tables.t]\nsize = 1")},
                "line 2: unknown key \"size\"");
  ExpectRefusal({"serve", "--config", folder.Write("b", "[tables.t]\ncapacity = -1")},
                "table \"t\": capacity is -1");
  ExpectRefusal(
      {"serve", "--config", folder.Write("c", "[collectors.c]\nmode = 'async'\ntables = ['t']")},
      "no table \"t\"");
  EXPECT_TRUE(cluster.client().GetStatus().ok());
}

TEST(Commands, WorkNamesWhatIsWrongAndChangesNothing) {
  Cluster cluster;
  const auto expect_refusal = [&](const std::vector<std::string>& flags, const std::string& cause) {
    const std::vector<std::string> command = cluster.WorkCommand(1, flags);
    ExpectRefusal({command.begin() + 1, command.end()}, cause);
  };
  expect_refusal({"--env", "CartPole-v1"}, "there is no collector \"train\"");
  const Table table = cluster.AddTable("capacity: 100");
  const Collector collector =
      cluster.AddCollector("num_workers: 2 frames_per_batch: 10 tables: 'replay'");
  expect_refusal({"--env", "Pong"}, "there is no env \"Pong\"");
  expect_refusal({"--env", "CartPole-v1", "--num-envs", "0"}, "--num-envs");
  expect_refusal({"--env", "CartPole-v1", "--seed", "-1"}, "--seed");
  expect_refusal({"--env", "CartPole-v1", "--head", "greedy"}, "needs --policy mlp");

  cluster.Work(1, {"--env", "CartPole-v1"});
  WaitUntil([&] { return Must(table.GetStatus()).bytes() > 0; });
  expect_refusal({"--env", "Pendulum-v1"},
                 "column \"action\" is int64[] but the worker has float32[1]");
  EXPECT_EQ(Must(table.Size()), 0);
  cluster.Work(1, {"--env", "CartPole-v1"});
  WaitUntil([&] { return Must(collector.GetStatus()).workers(1).state() == "idle"; });
  EXPECT_EQ(RealFrames(NextBatch(collector)), 10);
  expect_refusal({"--env", "CartPole-v1"}, "has 2, so there is no room for 1 more");
}

TEST(Commands, StatusShowsWhatTheConfigFileDeclared) {
  Cluster cluster(FOREBAY_PROGRAM,
                  "[tables.'my {replay}']\ncapacity = 7\n[collectors.train]\nmode = 'async'\n"
                  "tables = ['my {replay}']\ntotal_frames = 9");
  ASSERT_TRUE(RunToEnd(cluster.WorkCommand(1, {"--env", "CartPole-v1"})).exit.ok());
  const std::string address = cluster.daemon().address();
  EXPECT_THAT(RunToEnd({FOREBAY_PROGRAM, "status", "--server", address}).output,
              AllOf(HasSubstr("table \"my {replay}\" on cpu: 7 of 7 frames"),
                    HasSubstr("(async, finished): 9 frames"), HasSubstr("left")));
  v1::ServerStatus status;
  ASSERT_TRUE(
      google::protobuf::util::JsonStringToMessage(
          RunToEnd({FOREBAY_PROGRAM, "status", "--server", address, "--json"}).output, &status)
          .ok());
  EXPECT_EQ(status.tables(0).inserted(), 9);
  EXPECT_EQ(status.pid(), cluster.daemon().process().pid());
  cluster.daemon().Stop();
  ExpectRefusal({"status", "--server", address}, "is `forebay serve` running there?");
}

TEST(Commands, TheDemoLearns) {
  const Finished demo = RunToEnd({FOREBAY_PROGRAM, "demo", "--seed", "1"});
  ASSERT_TRUE(demo.exit.ok()) << demo.output;
  EXPECT_THAT(demo.output, AllOf(HasSubstr("replay table on "), HasSubstr("frames/s")));
  EXPECT_GE(std::stod(demo.output.substr(demo.output.rfind(':') + 1)), 475);
}

TEST(Commands, TheDemoUsesAGpuIfThereIsOneAndAnswersCtrlC) {
  const auto demo =
      Must(Subprocess::Start({FOREBAY_SIM_PROGRAM, "demo"}, Subprocess::Capture::kStdoutAndStderr));
  std::string output;
  while (output.find("frames/s") == std::string::npos) output += demo->ReadLine().value();
  EXPECT_THAT(output, HasSubstr("replay table on cuda:0 (Simulated GPU 0)"));
  demo->Signal(SIGINT);
  EXPECT_EQ(demo->Wait()->code, 1);
}

TEST(Examples, TheTrainerRunsAgainstTheExampleConfig) {
  const auto daemon = Must(
      LocalDaemon::Start(FOREBAY_PROGRAM, {"--config", FOREBAY_SOURCE "/examples/forebay.toml"}));
  const auto workers = Must(
      Subprocess::Start({FOREBAY_PROGRAM, "work", "--server", daemon->address(), "--collector",
                         "train", "--env", "CartPole-v1", "--num-envs", "8", "--policy", "mlp"}));
  const Finished trainer = RunToEnd({FOREBAY_EXAMPLE_TRAINER, daemon->address()});
  EXPECT_TRUE(trainer.exit.ok());
  EXPECT_THAT(trainer.output, HasSubstr("published version 4"));
}

TEST(Examples, TheSoakBenchmarkRestoresWhatItSaved) {
  const TempFolder folder;
  const Finished bench = RunToEnd({FOREBAY_BENCH_SOAK, "--seconds=1", "--workers=3", "--trainers=2",
                                   "--capacity=20000", "--folder", folder.Path("")});
  EXPECT_TRUE(bench.exit.ok()) << bench.output;
  EXPECT_THAT(bench.output, HasSubstr("restored 20000 frames"));
}

TEST(Examples, TheSamplingBenchmarkFindsItsSamplesRight) {
  const Finished bench = RunToEnd({FOREBAY_BENCH_SAMPLING, "26000", "1"});
  EXPECT_TRUE(bench.exit.ok()) << bench.output;
  EXPECT_THAT(bench.output, HasSubstr("from a heap"));
}

}  // namespace
}  // namespace forebay
