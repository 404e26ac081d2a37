#include <fstream>
#include <sstream>

#include "tests/support/cluster.h"

namespace forebay {
namespace {

Finished Curl(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(),
                   {"curl", "--silent", "--fail", "--noproxy", "*", "--max-time", "30"});
  return RunToEnd(arguments);
}

// A preempted round on a GPU table with an awkward name, a sample and an error.
class Monitoring : public ::testing::Test {
 protected:
  void SetUp() override {
    const Table table = cluster.AddTable("capacity: 100 device: 'cuda'", "a \"table\" \\ 表");
    const Collector collector = cluster.AddCollector(
        R"(num_workers: 2 frames_per_batch: 24 preemptive_threshold: 0.5 tables: 'a "table" \\ 表')");
    cluster.Work(2, ScriptedEnv("hang=1@1", {"--policy", "mlp"}));
    NextBatch(collector);
    Must(table.Sample(5));
    EXPECT_FALSE(table.Sample(0).ok());
    WaitUntil([&] {
      return Scrape().find("forebay_rpc_errors_total{code=\"INVALID") != std::string::npos;
    });
  }

  std::string Scrape() const { return Curl({cluster.client().metrics_url()}).output; }

  Cluster cluster{FOREBAY_SIM_PROGRAM};
  const TempFolder folder;
};

TEST_F(Monitoring, PromtoolFindsNothingWrong) {
  if (!RunToEnd({"sh", "-c", "command -v promtool"}).exit.ok())
    GTEST_SKIP() << "there is no promtool, as in conda-forge's Prometheus";
  const Finished check =
      RunToEnd({"sh", "-c", "promtool check metrics < \"$0\"", folder.Write("metrics", Scrape())});
  EXPECT_TRUE(check.exit.ok());
  EXPECT_EQ(check.output, "");
}

TEST_F(Monitoring, EveryMetricIsInTheManual) {
  std::ostringstream manual;
  manual << std::ifstream(FOREBAY_SOURCE "/docs/metrics.md").rdbuf();
  std::istringstream lines(Scrape());
  int metrics = 0;
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("# TYPE forebay_")) continue;
    ++metrics;
    const std::string name = line.substr(7, line.rfind(' ') - 7);
    EXPECT_NE(manual.str().find("`" + name + "`"), std::string::npos) << name;
  }
  EXPECT_GT(metrics, 20);
}

TEST_F(Monitoring, ARealPrometheusScrapesTheDaemon) {
  const std::string& url = cluster.client().metrics_url();
  const std::string config = fmt::format(
      "global: {{scrape_interval: 200ms}}\nscrape_configs: [{{job_name: forebay, static_configs: "
      "[{{targets: ['{}']}}]}}]",
      url.substr(7, url.rfind('/') - 7));
  // Older releases do not say which port they got. While the daemon has this one on 127.0.0.1,
  // nothing else is given it.
  const std::string address =
      "127.0.0.2" + url.substr(url.rfind(':'), url.rfind('/') - url.rfind(':'));
  const auto prometheus = Must(Subprocess::Start(
      {"prometheus", "--config.file", folder.Write("prometheus.yml", config), "--storage.tsdb.path",
       folder.Path("data"), "--web.listen-address", address, "--log.level=warn"}));
  const std::string api = "http://" + address + "/api/v1/query";
  const auto holds = [&](const std::string& query) {
    return Curl({api, "--data-urlencode", "query=" + query}).output.find("\"value\"") !=
           std::string::npos;
  };

  WaitUntil([&] { return holds("up == 1"); });
  for (const char* query :
       {"forebay_worker_frames_total{worker='0'} == 12",
        "forebay_collector_rounds_total == 1",
        "forebay_collector_preemptions_total == 1",
        "forebay_collector_padded_frames_total == 12",
        "forebay_collector_late_frames_total == 0",
        "forebay_lock_hold_seconds_sum > 0",
        "forebay_lock_wait_seconds_bucket{le='+Inf'} == on() forebay_lock_hold_seconds_count",
        "forebay_collector_policy_lag_versions_count == 12",
        "forebay_collector_positive_returns_total / forebay_collector_episodes_total == 4",
        "forebay_collector_workers{state='dead'} == 0",
        "sum(forebay_collector_workers) == 2",
        R"(forebay_table_frames{table='a "table" \\ 表'} == 12)",
        "forebay_table_bytes{device='cuda:0'} == 12019",
        "forebay_table_inserted_frames_total == 12",
        "forebay_table_sampled_frames_total == 5",
        "forebay_table_blocked_seconds_total{side='sample'} == 0",
        "forebay_rpc_duration_seconds_count{method='Sample'} == 2",
        "forebay_rpc_errors_total{method='Sample', code='INVALID_ARGUMENT'} == 1",
        "forebay_memory_allocations_total{memory='cuda:0'} > 0",
        "forebay_memory_allocations_total{memory='pinned'} > 0"}) {
    EXPECT_TRUE(holds(query)) << query;
  }
  EXPECT_FALSE(holds("forebay_collector_rounds_total == 2"));
}

// Through a client that shares no code with the daemon. Each request is a gRPC frame: a zero, a
// four-byte length and a protobuf message.
TEST_F(Monitoring, HealthAndReflectionAnswer) {
  const auto call = [&](const std::string& method, const std::string& message) {
    const std::string frame = std::string(4, '\0') + static_cast<char>(message.size()) + message;
    return Curl({"--http2-prior-knowledge", "-H", "content-type: application/grpc", "-H",
                 "te: trailers", "--data-binary", "@" + folder.Write("request", frame),
                 fmt::format("http://{}/{}", cluster.daemon().address(), method)})
        .output;
  };
  const std::string service = "\x12" + std::string("forebay.v1.Forebay");
  const std::string serving = "\x08\x01";
  EXPECT_THAT(call("grpc.health.v1.Health/Check", "\x0a" + service), HasSubstr(serving));
  EXPECT_THAT(call("grpc.health.v1.Health/Check", ""), HasSubstr(serving));
  EXPECT_EQ(call("grpc.health.v1.Health/Check", "\x0a\x01x"), "");
  const std::string reflect = "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo";
  EXPECT_THAT(call(reflect, "\x3a\x01*"), HasSubstr("forebay.v1.Forebay"));
  EXPECT_THAT(call(reflect, "\x22" + service), HasSubstr("StreamSamples"));
}

}  // namespace
}  // namespace forebay
