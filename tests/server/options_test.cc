#include "server/config/options.h"

#include "tests/support/collector_rig.h"

namespace forebay::server {
namespace {

template <typename Options>
void ExpectRefused(std::initializer_list<std::pair<std::string, const char*>> cases) {
  for (const auto& [text, error] : cases)
    EXPECT_TRUE(IsInvalid(Resolve(Proto<Options>(text)), error)) << text;
}

TEST(Options, WrongTableOptionsAreNamed) {
  ExpectRefused<v1::TableOptions>(
      {{"", "capacity is 0; it must be at least 1"},
       {"capacity: 5 min_size: 6", "could never begin"},
       {"capacity: 5 sampler: 'random'", "one of \"uniform\""},
       {"capacity: 5 remover: 'without_replacement'", "\"min_heap\", \"none\""},
       {"capacity: 2000000000", "at most 1000000000"},
       {"capacity: 5 alpha: -1", "alpha is -1"},
       {"capacity: 5 eps: nan", "eps is nan"},
       {"capacity: 5 max_times_sampled: 0", "max_times_sampled is 0"},
       {"capacity: 5 frame_stack: 0", "frame_stack is 0"},
       {"capacity: 5 frame_stack: 4 remover: 'lifo'", "needs the remover \"fifo\""},
       {"capacity: 5 frame_stack: 4 frame_capacity: 15", "at least 16"},
       {"capacity: 5 frame_capacity: 99", "needs frame_stack"},
       {"capacity: 5 frame_columns: 'a'", "needs frame_stack"},
       {"capacity: 5 frame_stack: 1 frame_columns: ['a', 'next/a']", "comes with \"a\""},
       {"capacity: 5 frame_stack: 1 frame_columns: 'next/reward'", "no image"},
       {"capacity: 5 device: 'gpu'", "device \"gpu\""},
       {"capacity: 5 samples_per_insert: nan", "samples_per_insert is nan"},
       {"capacity: 5 samples_per_insert: 1 tolerance: -1", "tolerance is -1"},
       {"capacity: 5 tolerance: 1", "needs samples_per_insert"}});
}

TEST(Options, WrongCollectorOptionsAreNamed) {
  const std::string sync = "num_workers: 2 frames_per_batch: 8 ";
  const std::string async = "mode: 'async' frames_per_batch: 8 ";
  ExpectRefused<v1::CollectorOptions>(
      {{"frames_per_batch: 8", "needs num_workers"},
       {"num_workers: 2", "needs frames_per_batch"},
       {"num_workers: 0 frames_per_batch: 8", "num_workers is 0"},
       {"mode: 'async'", "frames_per_batch or tables"},
       {sync + "mode: 'Sync'", "mode is \"Sync\""},
       {sync + "cat_results: '1'", "cat_results is \"1\""},
       {sync + "preemptive_threshold: 0", "above 0"},
       {sync + "preemptive_threshold: 1.5", "at most 1"},
       {sync + "quota: 'elastic' preemptive_threshold: 0.5", "takes no preemptive_threshold"},
       {sync + "max_share: 2", "needs quota"},
       {sync + "stall_timeout: 0", "stall_timeout is 0"},
       {sync + "tables: ['a', 'a']", "\"a\" twice"},
       {async + "cat_results: 'stack'", "cat_results is for sync"},
       {async + "preemptive_threshold: 0.5", "preemptive_threshold is for sync"},
       {async + "quota: 'fixed'", "quota is for sync"}});
}

TEST(Options, OnlyLoopbackIsServedUnlessInsecure) {
  ExpectRefused<v1::ServerOptions>({{"listen: '0.0.0.0:1'", "--insecure"},
                                    {"metrics: '[::]:1'", "--insecure"},
                                    {"listen: '127.0.0.1.example:1'", "--insecure"},
                                    {"listen: '7410'", "HOST:PORT"},
                                    {"listen: '127.0.0.1:'", "HOST:PORT"},
                                    {"listen: '127.0.0.1:70000'", "HOST:PORT"}});
  EXPECT_EQ(Must(Resolve(Proto<v1::ServerOptions>("listen: 'localhost:5'"))).listen(),
            "127.0.0.1:5");
  EXPECT_EQ(Must(Resolve(Proto<v1::ServerOptions>("listen: '0.0.0.0:5' insecure: true"))).listen(),
            "0.0.0.0:5");
}

TEST(Catalog, CreatingAgainReturnsItOrNamesTheDifference) {
  Rig rig;
  EXPECT_EQ(&rig.AddTable("t", "capacity: 5"),
            &rig.AddTable("t", "capacity: 5 device: 'cpu:0' min_size: 1"));
  EXPECT_TRUE(Fails(rig.catalog.CreateTable("t", Proto<v1::TableOptions>("capacity: 5 seed: 0")),
                    StatusCode::kAlreadyExists, "table \"t\": it exists with seed unset, not 0"));
  EXPECT_TRUE(Fails(rig.catalog.FindTable("u"), StatusCode::kNotFound, "the daemon has \"t\""));
}

TEST(Catalog, ASyncCollectorAndARateLimitExcludeEachOther) {
  Rig rig;
  rig.AddTable("limited", "capacity: 5 samples_per_insert: 1");
  Table& free = rig.AddTable("free", "capacity: 5");
  EXPECT_TRUE(IsInvalid(
      rig.catalog.CreateCollector(
          "c", Proto<v1::CollectorOptions>("num_workers: 1 frames_per_batch: 1 tables: 'limited'")),
      "can make writers wait"));
  rig.Start("num_workers: 1 frames_per_batch: 1 tables: 'free'");
  EXPECT_TRUE(
      Fails(free.SetRateLimit(RateLimit{}), StatusCode::kFailedPrecondition, "sync collector"));
  EXPECT_TRUE(Fails(rig.catalog.DeleteTable("free"), StatusCode::kFailedPrecondition,
                    "\"train\" feeds it"));
  Must(rig.catalog.DeleteCollector("train"));
  EXPECT_TRUE(rig.catalog.DeleteTable("free").ok());
}

}  // namespace
}  // namespace forebay::server
