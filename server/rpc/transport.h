#pragma once

#include <functional>
#include <memory>
#include <string>

#include "server/rpc/call.h"
#include "server/scheduler.h"

namespace forebay::server {

// Serves the Forebay service, health and reflection over gRPC, and runs the scheduler.
//
// Its threads read, parse, serialize and write messages side by side, and take the daemon's one
// lock only to run handlers and tasks. So the logic behind them needs no locks of its own.
class Transport {
 public:
  // Told of each call as it ends. `duration` is empty for a stream.
  using Observer = std::function<void(const std::string& method, StatusCode code,
                                      std::optional<Duration> duration)>;

  // `address` is HOST:PORT. The scheduler, and all that the handlers use, must outlive it.
  static StatusOr<std::unique_ptr<Transport>> Start(const std::string& address, int threads,
                                                    Handlers handlers, Scheduler& scheduler,
                                                    Observer observer);
  // Ends every call with kUnavailable.
  virtual ~Transport() = default;

  virtual int port() const = 0;

  // Runs `read` under the lock, from any other thread. It must change nothing.
  virtual void Inspect(const std::function<void()>& read) = 0;
};

}  // namespace forebay::server
