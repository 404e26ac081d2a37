#include <google/protobuf/text_format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "cli/commands.h"
#include "cli/stop_signals.h"
#include "core/device/device.h"
#include "core/printable.h"
#include "server/config_file.h"
#include "server/daemon.h"

namespace forebay::cli {
namespace {

StatusOr<std::unique_ptr<server::Daemon>> StartDaemon(const ServeFlags& flags) {
  v1::ServerOptions options;
  if (flags.config) {
    FOREBAY_ASSIGN(options, server::ReadConfigFile(*flags.config));
  }
  if (!google::protobuf::TextFormat::MergeFromString(flags.private_options.value_or(""),
                                                     &options)) {
    return Invalid("the client's options do not suit this version of the daemon");
  }
  if (flags.listen) options.set_listen(*flags.listen);
  if (flags.metrics) options.set_metrics(*flags.metrics);
  if (flags.insecure) options.set_insecure(true);

  // Each connection and each ring takes one, and the usual soft limit is 1,024.
  if (rlimit files = {}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  BlockStopSignals();
  // A limit on the size of files must fail a checkpoint, not end the daemon.
  std::signal(SIGXFSZ, SIG_IGN);
  // Every GPU table is lost then, and only a new process can use the GPU. Stopping fails the health
  // check first.
  OnFatalGpuError([] { kill(getpid(), SIGTERM); });
  return server::Daemon::Start(options);
}

}  // namespace

Status Serve(const ServeFlags& flags) {
  const auto daemon = StartDaemon(flags);
  if (daemon.ok()) {
    fmt::print("listening on {}\nmetrics on {}\n", (*daemon)->address(), (*daemon)->metrics_url());
  } else if (flags.private_options) {
    fmt::print("failed with {}: {}\n", daemon.status().raw_code(),
               Printable(MessageOf(daemon.status())));
  }
  std::fflush(stdout);
  FOREBAY_TRY(daemon.status());
  AwaitStopSignal();
  const Status stopped = (*daemon)->Stop();
  FOREBAY_TRY(Within("stopped by a fatal CUDA error", FatalGpuError()));
  return stopped;
}

}  // namespace forebay::cli
