#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/status.h"
#include "worker/policies/mlp.h"

// The commands of the forebay executable, apart from the parsing of their flags.
namespace forebay::cli {

inline constexpr char kDefaultServer[] = "127.0.0.1:7410";

struct ServeFlags {
  std::optional<std::string> config;
  std::optional<std::string> listen;
  std::optional<std::string> metrics;
  bool insecure = false;
  // From a LocalDaemon: ServerOptions as protobuf text. It reads a failure from standard output.
  std::optional<std::string> private_options;
};
Status Serve(const ServeFlags& flags);

struct WorkFlags {
  std::string server = kDefaultServer;
  std::string collector;
  std::string env;
  std::string env_config;
  std::string policy = "random";
  MlpOptions mlp;
  std::optional<int> num_envs;
  std::optional<uint64_t> seed;
  int processes = 1;
  int max_restarts = 3;
  double connect_timeout = 10;
  // Set in the processes that the supervisor starts.
  std::string identity;
  bool will_restart = false;
};
// Supervises processes that each get `arguments`, the ones that this process got.
Status SuperviseWorkers(const WorkFlags& flags, const std::vector<std::string>& arguments);
// Is one of those processes.
Status Work(const WorkFlags& flags);

struct StatusFlags {
  std::string server = kDefaultServer;
  bool json = false;
};
Status ShowStatus(const StatusFlags& flags);

struct DemoFlags {
  uint64_t seed = 0;
};
// Whether it reached the target return.
StatusOr<bool> Demo(const DemoFlags& flags);

}  // namespace forebay::cli
