#include <google/protobuf/text_format.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "cli/commands.h"
#include "cli/service_manager.h"
#include "cli/stop_signals.h"
#include "core/device/device.h"
#include "core/net/address.h"
#include "core/util/log.h"
#include "core/util/printable.h"
#include "server/config/config_file.h"
#include "server/daemon.h"
#include "server/rpc/transport/grpc_log.h"

namespace forebay::cli {
namespace {

StatusOr<v1::ServerOptions> OptionsFrom(const ServeFlags& flags) {
  v1::ServerOptions options;
  if (flags.config) {
    FOREBAY_ASSIGN(options, server::ReadConfigFile(*flags.config));
  }
  v1::ServerOptions given;
  if (!google::protobuf::TextFormat::ParseFromString(flags.private_options.value_or(""), &given)) {
    return Invalid("the client's options do not suit this version of the daemon");
  }
  given.MergeFrom(flags.options);
  // Merging would add to the file's lists.
  if (!given.allowed_users().empty()) options.clear_allowed_users();
  if (!given.allowed_groups().empty()) options.clear_allowed_groups();
  options.MergeFrom(given);
  // On one machine the kernel tells of a peer's end, so a silent trainer is only paused.
  if (flags.private_options && IsLoopback(options.listen()) && !options.has_keepalive_timeout()) {
    options.set_keepalive_timeout(1e9);
  }
  return options;
}

// Only a LocalDaemon is told.
void TellParent(const ServeFlags& flags, const std::string& line) {
  if (!flags.private_options) return;
  std::fputs((line + "\n").c_str(), stdout);
  std::fflush(stdout);
}

// It cannot read the config file, and must know of a state directory, TLS and tokens.
void TellOptions(const ServeFlags& flags, v1::ServerOptions options) {
  options.clear_tables();
  options.clear_collectors();
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  std::string text;
  if (printer.PrintToString(options, &text)) TellParent(flags, "options " + text);
}

StatusOr<std::unique_ptr<server::Daemon>> StartDaemon(const ServeFlags& flags) {
  FOREBAY_ASSIGN(const v1::ServerOptions options, OptionsFrom(flags));
  TellOptions(flags, options);

  // Each connection takes two and each ring one, and the usual soft limit is 1,024.
  if (rlimit files = {}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  BlockDaemonSignals();
  LogInBackground();
  server::CaptureGrpcLog();
  // In place of SIGKILL, so that it saves however its trainer ends.
  if (flags.private_options && options.has_state_dir()) prctl(PR_SET_PDEATHSIG, SIGTERM);
  // Every GPU table is lost then, and only a new process can use the GPU. Stopping fails the health
  // check first.
  OnFatalGpuError([] { kill(getpid(), SIGTERM); });
  return server::Daemon::Start(options);
}

Status RunDaemon(const ServeFlags& flags) {
  FOREBAY_ASSIGN(const auto daemon, StartDaemon(flags));
  FlushLog();
  fmt::print("listening on {}\nmetrics on {}\n", daemon->address(), daemon->metrics_url());
  std::fflush(stdout);
  // A private daemon's service manager is its trainer's.
  const bool is_service = !flags.private_options;
  if (is_service) TellServiceManager("READY=1\nSTATUS=listening on " + daemon->address());
  AwaitStopSignal();
  if (is_service) TellServiceManager("STOPPING=1\nSTATUS=stopping");
  const Status stopped = daemon->Stop();
  FOREBAY_TRY(Within("stopped by a fatal CUDA error", FatalGpuError()));
  return stopped;
}

}  // namespace

Status Serve(const ServeFlags& flags) {
  Status served = RunDaemon(flags);
  if (!served.ok()) {
    TellParent(flags,
               fmt::format("failed with {}: {}", served.raw_code(), Printable(MessageOf(served))));
  }
  return served;
}

Status CheckServe(const ServeFlags& flags) {
  FOREBAY_ASSIGN(const v1::ServerOptions options, OptionsFrom(flags));
  FOREBAY_TRY(server::Daemon::Check(options));
  fmt::print("the options are valid\n");
  return OkStatus();
}

}  // namespace forebay::cli
