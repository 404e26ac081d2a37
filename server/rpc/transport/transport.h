#pragma once

#include <functional>
#include <memory>
#include <string>

#include "forebay/v1/options.pb.h"
#include "forebay/v1/status.pb.h"
#include "server/rpc/executor.h"

namespace forebay::server {

// Serves the Forebay service, health and reflection over gRPC, and runs the scheduler.
//
// Its threads read, parse, serialize and write messages side by side, and bring each event to an
// Executor, which runs handlers and tasks under the daemon's lock.
class Transport {
 public:
  // Finds what would keep it from starting, but for an address that is taken.
  static Status Check(const v1::ServerOptions& options);
  // `options` are resolved, and `history` is as in ServerStatus. The scheduler, and all that the
  // handlers use, must outlive it.
  static StatusOr<std::unique_ptr<Transport>> Start(const v1::ServerOptions& options,
                                                    std::string history, Handlers handlers,
                                                    Scheduler& scheduler,
                                                    Executor::Observer observer);
  // Ends every call with kUnavailable.
  virtual ~Transport() = default;

  // With the port that was chosen.
  virtual std::string address() const = 0;
  // Adds the connections, the calls and the lock's times. Under the lock.
  virtual void Describe(v1::ServerStatus& status) const = 0;

  // Runs `read` under the lock, from any other thread. It must change nothing.
  virtual void Inspect(const std::function<void()>& read) = 0;
  // The same for a change, and then runs the tasks that are due.
  virtual void Run(const std::function<void()>& change) = 0;
};

}  // namespace forebay::server
