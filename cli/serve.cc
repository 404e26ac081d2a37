#include "cli/commands.h"
#include "cli/stop_signals.h"
#include "server/config_file.h"
#include "server/daemon.h"

namespace forebay::cli {

Status Serve(const ServeFlags& flags) {
  v1::ServerOptions options;
  if (flags.config) {
    FOREBAY_ASSIGN(options, server::ReadConfigFile(*flags.config));
  }
  if (flags.listen) options.set_listen(*flags.listen);
  if (flags.metrics) options.set_metrics(*flags.metrics);
  if (flags.insecure) options.set_insecure(true);

  BlockStopSignals();
  FOREBAY_ASSIGN(const auto daemon, server::Daemon::Start(options));
  fmt::print("listening on {}\nmetrics on {}\n", daemon->address(), daemon->metrics_url());
  std::fflush(stdout);
  AwaitStopSignal();
  return OkStatus();
}

}  // namespace forebay::cli
