#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/net/connection.h"
#include "core/net/wait.h"
#include "core/util/subprocess.h"
#include "forebay/v1/options.pb.h"

namespace forebay {

// A private `forebay serve` on free loopback ports. It ends with this object, or this process; with
// a state_dir, after a last checkpoint. Thread-safe.
//
// It follows these lines of the daemon's standard output: "options TEXT", "listening on ADDRESS"
// and "failed with CODE: MESSAGE".
class LocalDaemon {
 public:
  // `program` is the forebay executable, and `flags` are more for its serve command.
  // `options` win over a config file's, and may name the addresses. It gives up after a minute or,
  // with a state_dir to restore from, only when `interrupted`, which is as in Wait.
  static StatusOr<std::unique_ptr<LocalDaemon>> Start(const std::string& program = "forebay",
                                                      const std::vector<std::string>& flags = {},
                                                      v1::ServerOptions options = {},
                                                      std::function<bool()> interrupted = {});
  // Closes, and logs a loss that Close has not told of.
  ~LocalDaemon();

  const std::string& address() const { return address_; }
  Subprocess& process() { return *process_; }
  // From all sources, without defaults, tables or collectors.
  const v1::ServerOptions& options() const { return options_; }

  // For its clients: with its token, trusting its tls_cert, and with no reconnecting, since nobody
  // restarts it. They have no keepalive_timeout: the kernel tells of the daemon's end, so a silent
  // one is only paused. Add the authority if that file lacks it, and a client certificate if one is
  // needed.
  StatusOr<ConnectionOptions> Connection() const;

  // Asks it to end. With a state_dir it waits for the last checkpoint, however long that takes, and
  // otherwise kills the daemon after ten seconds.
  ExitStatus Stop();
  // The same, but the first call to see the end is kDataLoss if a daemon with a state_dir has
  // ended without its last checkpoint, now or earlier. If the wait ends first, the daemon goes on.
  Status Close(const Wait& wait = {});

 private:
  explicit LocalDaemon(std::unique_ptr<Subprocess> process) : process_(std::move(process)) {}
  Status AwaitReady(std::function<bool()> interrupted);
  Status AwaitEnd(const Wait& wait);

  const std::unique_ptr<Subprocess> process_;
  v1::ServerOptions options_;
  std::string address_;
  // It has served, and Close has not yet looked at how it ended.
  std::atomic<bool> unreported_ = false;
  std::atomic<bool> asked_ = false;
};

}  // namespace forebay
