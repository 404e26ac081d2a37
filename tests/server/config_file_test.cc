#include "server/config/config_file.h"

#include <filesystem>

#include "tests/support/testing.h"

namespace forebay::server {
namespace {

v1::ServerOptions ConfigOf(const std::string& text) { return Must(ParseConfig(text, "f.toml")); }

void ExpectConfigErrors(std::initializer_list<std::pair<const char*, const char*>> cases) {
  for (const auto& [text, error] : cases) {
    EXPECT_TRUE(IsInvalid(ParseConfig(text, "f.toml"), error)) << text;
  }
}

TEST(ConfigFile, FillsTheOptions) {
  const v1::ServerOptions options =
      Must(ParseConfig("\xEF\xBB\xBFinsecure = true\r\n[tables.\"my replay\"]\r\ncapacity = "
                       "1e6\r\nsamples_per_insert = 8\r\n"
                       "[collectors.train]\r\ncat_results = -1\r\ntables = ['my replay']\r\n",
                       "f.toml"));
  EXPECT_TRUE(options.insecure());
  EXPECT_EQ(options.tables().at("my replay").capacity(), 1'000'000);
  EXPECT_EQ(options.tables().at("my replay").samples_per_insert(), 8);
  EXPECT_EQ(options.collectors().at("train").cat_results(), "-1");
  EXPECT_THAT(options.collectors().at("train").tables(), ElementsAre("my replay"));
}

TEST(ConfigFile, ErrorsGiveTheLineAndTheCause) {
  ExpectConfigErrors(
      {{"[tables.t]\ncapacity = 1.5", "capacity must be a whole number, not 1.5"},
       {"[tables.t]\ncapacity = true", "capacity must be a whole number, not true"},
       {"[tables.t]\ncapacity = 1e30", "capacity must be a whole number"},
       {"[tables.t]\ncapacity = nan", "capacity must be a whole number"},
       {"[tables.t]\nseed = -1", "seed must be a whole number from 0"},
       {"[tables.t]\nseed = -1.0", "seed must be a whole number from 0"},
       {"[tables]\ncapacity = 1", "line 2: tables must be sections such as [tables.NAME]"},
       {"[collectors.c]\nnum_workers = 4294967297", "num_workers must be"},
       {"[collectors.c]\ntables = 'replay'", "tables must be a list"},
       {"insecure = 1", "true or false"},
       {"listen = 7410", "text in quotes"},
       {"\n\nlisten = ", "line 3"},
       {"\xFF\xFEl", "UTF-16"}});
}

TEST(ConfigFile, ReadsSizes) {
  const std::pair<std::string, int64_t> cases[] = {{"2 GiB", 2'147'483'648},
                                                   {"512MB", 512'000'000},
                                                   {"1.5 GB", 1'500'000'000},
                                                   {"4.1 GB", 4'100'000'000},
                                                   {"0.1 KiB", 102},
                                                   {"0.7 KiB", 717},
                                                   {"2gb", 2'000'000'000},
                                                   {"3Mi", 3'145'728},
                                                   {"1 TiB", 1'099'511'627'776},
                                                   {" 7 kB ", 7'000},
                                                   {"2\u00a0MiB", 2'097'152},
                                                   {"1_024 bytes", 1'024},
                                                   {"1e3 MB", 1'000'000'000},
                                                   {"0", 0},
                                                   {"9007199254740993", 9'007'199'254'740'993}};
  for (const auto& [text, bytes] : cases) {
    EXPECT_EQ(ConfigOf("memory_limit = '" + text + "'").memory_limit(), bytes) << text;
  }
}

TEST(ConfigFile, ReadsDurations) {
  const std::pair<std::string, double> cases[] = {
      {"30s", 30},     {"20ms", 0.02},   {"5 min", 300},
      {"5m", 300},     {"1h30m", 5400},  {"1 Hour 30 mins", 5400},
      {"1.5 h", 5400}, {"2 seconds", 2}, {"250 \u00b5s", 0.00025},
      {"1_000 ms", 1}, {"2.5", 2.5},     {"0s", 0}};
  for (const auto& [text, seconds] : cases) {
    EXPECT_EQ(ConfigOf("keepalive_timeout = '" + text + "'").keepalive_timeout(), seconds) << text;
  }
}

TEST(ConfigFile, EverySizeAndDurationTakesAUnit) {
  const v1::ServerOptions options = ConfigOf(R"(
      shared_memory_limit = "1 kB"
      checkpoint_buffer = "2 kB"
      max_message_size = "3 kB"
      checkpoint_interval = "1m"
      [collectors.c]
      stall_timeout = "2m"
      preemption_grace = "3m")");
  EXPECT_EQ(options.shared_memory_limit(), 1000);
  EXPECT_EQ(options.checkpoint_buffer(), 2000);
  EXPECT_EQ(options.max_message_size(), 3000);
  EXPECT_EQ(options.checkpoint_interval(), 60);
  EXPECT_EQ(options.collectors().at("c").stall_timeout(), 120);
  EXPECT_EQ(options.collectors().at("c").preemption_grace(), 180);
}

TEST(ConfigFile, ReadsNumbersInQuotes) {
  const v1::ServerOptions options = ConfigOf(R"(
      io_threads = "+3"
      [tables.t]
      capacity = "1e6"
      min_size = "1_000"
      alpha = "0.625"
      seed = "18446744073709551615")");
  const v1::TableOptions& table = options.tables().at("t");
  EXPECT_EQ(options.io_threads(), 3);
  EXPECT_EQ(table.capacity(), 1'000'000);
  EXPECT_EQ(table.min_size(), 1'000);
  EXPECT_EQ(table.alpha(), 0.625);
  EXPECT_EQ(table.seed(), UINT64_MAX);
}

TEST(ConfigFile, APointWithOneReadingIsKept) {
  const v1::ServerOptions options = ConfigOf("max_calls = 2.0\nkeepalive_timeout = 1.500");
  EXPECT_EQ(options.max_calls(), 2);
  EXPECT_EQ(options.keepalive_timeout(), 1.5);
}

TEST(ConfigFile, AmbiguousValuesAreRefusedWithTheFix) {
  ExpectConfigErrors(
      {{"\nmemory_limit = '1,5 GB'",
        "f.toml: line 2: memory_limit is \"1,5 GB\": a comma could mark decimals or thousands; "
        "write"},
       {"memory_limit = '2 G'", "write \"2 GB\" or \"2 GiB\""},
       {"memory_limit = '512m'", "write \"512 MB\" or \"512 MiB\""},
       {"keepalive_timeout = '5M'", "for minutes write \"5 min\""},
       {"keepalive_timeout = '1,5s'", "a comma could"},
       {"keepalive_timeout = '1h30'", "write a duration such as"},
       {"keepalive_timeout = '1h, 30m'", "write a duration such as"},
       {"keepalive_timeout = '1:30'", "write a duration such as"},
       {"keepalive_timeout = '1 5s'", "write a duration such as"},
       {"keepalive_timeout = '1.2.3s'", "write a duration such as"},
       {"[tables.t]\ncapacity = 10.000", "line 2: capacity is 10.000: the point could"},
       {"max_calls = '1,000'", "a comma could"},
       {"max_calls = '1.000'", "the point could mark decimals or thousands"},
       {"state_dir = '~/state'", "line 1: state_dir is \"~/state\": only a shell expands ~"}});
}

TEST(ConfigFile, WrongQuantitiesAreExplained) {
  ExpectConfigErrors(
      {{"memory_limit = '30s'", "that is a duration; write a size"},
       {"memory_limit = '8388608 TiB'", "too large"},
       {"memory_limit = '9223372036854775808'", "too large"},
       {"memory_limit = '-1 GB'", "cannot be negative"},
       {"memory_limit = '1.5 B'", "write a whole number"},
       {"memory_limit = '0.0001 kB'", "less than a byte"},
       {"memory_limit = '2 gigs'", "write a size such as"},
       {"memory_limit = 'GB'", "write a size such as"},
       {"memory_limit = ''", "write a size such as"},
       {"keepalive_timeout = '2 GiB'", "that is a size; write a duration"},
       {"keepalive_timeout = '9000000000000000000h'", "too long"},
       {"keepalive_timeout = '99999999999999999999s'", "too long"},
       {"keepalive_timeout = '-5s'", "cannot be negative"},
       {"keepalive_timeout = 'nan'", "write a duration such as"},
       {"keepalive_timeout = ''", "write a duration such as"},
       {"max_calls = '2147483648'", "from -2147483648 to 2147483647"},
       {"max_calls = '1.5'", "write a whole number"},
       {"[tables.t]\nseed = '-1'", "from 0 to"},
       {"[tables.t]\nseed = '9007199254740993.0'", "in digits"},
       {"[tables.t]\ncapacity = '2 GB'", "line 2: capacity is \"2 GB\": write a plain number"},
       {"insecure = 'true'", "without quotes"}});
}

TEST(ConfigFile, AValueThatIsNotTomlGetsItsFix) {
  ExpectConfigErrors(
      {{"\xEF\xBB\xBFmemory_limit = 2 GiB # all\r\n",
        "line 1: memory_limit is 2 GiB: put it in quotes, as \"2 GiB\""},
       {"\n\nkeepalive_timeout = 30s", "line 3: keepalive_timeout is 30s: put it in quotes"},
       {"memory_limit = 2G", "write \"2 GB\" or \"2 GiB\""},
       {"[collectors.c]\nmode = async", "line 2: put the value of mode in straight quotes"},
       {"listen = \u201clocalhost:1\u201d", "in straight quotes"},
       {"listen = \u2018localhost:1\u2019", "in straight quotes"},
       {"insecure = True", "insecure is True: write true"},
       {"insecure = true\rmax_calls = 1\r", "CR alone"},
       {"```toml\ninsecure = true\n```", "saw '`'"},
       {"insecure\u00a0= true", "saw '\\u00A0'"},
       {"insecure =\u00a0true", "saw '\\u00A0'"},
       {"insecure = true\r\ninsecure = true\r\n", "cannot redefine"},
       {"listen = 127.0.0.1:7410", "put it in quotes"},
       {"[tables.t]\nalpha = 0,6", "line 2: alpha is 0,6: a comma could"},
       {"memory_limit = 1\nmemory_limit = 2", "cannot redefine"}});
}

TEST(ConfigFile, AnUnknownKeyGetsTheNearestNameOrItsPlace) {
  ExpectConfigErrors(
      {{"[tables.t]\ncapasity = 1", "line 2: unknown key \"capasity\"; did you mean \"capacity\"?"},
       {"[tables.t]\nsede = 1", "did you mean \"seed\"?"},
       {"MEMORY-LIMIT = 1", "did you mean \"memory_limit\"?"},
       {"[tables.t]\ndevise = 'cpu'", "did you mean \"device\"?"},
       {"[tables.t]\nsize = 1", "unknown key \"size\"; the keys here are \"capacity\""},
       {"\n[table.t]", "line 2: unknown section \"table\"; did you mean [tables.NAME]?"},
       {"[daemon]\ninsecure = true", "the daemon's keys go at the top"},
       {"[tables.t]\ncapacity = 1\nlisten = ''",
        "line 3: unknown key \"listen\"; \"listen\" belongs at the top"},
       {"[collectors.c]\nmemory_limt = 1", "\"memory_limit\" belongs at the top"},
       {"[tables.t]\ntables = []", "\"tables\" belongs under [collectors.NAME]"},
       {"device = 'cpu'", "belongs under [tables.NAME] or under [collectors.NAME]"},
       {"[tables.t]\ntransforms = [{dtype_cast = {device = 'cpu'}}]",
        "the keys here are \"column\""}});
}

TEST(ConfigFile, RelativePathsAreTakenFromItsFolder) {
  const TempFolder folder;
  const std::string path = folder.Write("f.toml", R"(
      state_dir = "state"
      tls_cert = "tls/cert"
      tls_key = "../key"
      tls_client_ca = "ca"
      token_file = "token"
      worker_token_file = "worker"
      restore_device = "cpu")");
  const v1::ServerOptions options = Must(ReadConfigFile(path));
  EXPECT_EQ(options.state_dir(), folder.Path("state"));
  EXPECT_EQ(options.tls_cert(), folder.Path("tls/cert"));
  EXPECT_EQ(options.tls_key(), folder.Path("../key"));
  EXPECT_EQ(options.tls_client_ca(), folder.Path("ca"));
  EXPECT_EQ(options.token_file(), folder.Path("token"));
  EXPECT_EQ(options.worker_token_file(), folder.Path("worker"));
  EXPECT_EQ(options.restore_device(), "cpu");

  const std::filesystem::path state =
      Must(ReadConfigFile(std::filesystem::relative(path).string())).state_dir();
  EXPECT_TRUE(state.is_absolute());
  EXPECT_EQ(weakly_canonical(state), std::filesystem::weakly_canonical(folder.Path("state")));
}

TEST(ConfigFile, OtherPathsStayAsTheyAre) {
  const TempFolder folder;
  const v1::ServerOptions options =
      Must(ReadConfigFile(folder.Write("f.toml", "state_dir = '/srv/state'\ntls_key = ''")));
  EXPECT_EQ(options.state_dir(), "/srv/state");
  EXPECT_EQ(options.tls_key(), "");
  EXPECT_FALSE(options.has_tls_cert());
}

}  // namespace
}  // namespace forebay::server
