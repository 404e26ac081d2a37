#pragma once

#include <memory>
#include <string>

#include "forebay/v1/options.pb.h"
#include "forebay/v1/status.pb.h"
#include "server/rpc/executor.h"
#include "server/runtime/threaded_runtime.h"
#include "server/sharing/lease.h"

namespace forebay::server {

// Serves the Forebay service, health and reflection over gRPC.
//
// Its IoThreads read and parse requests side by side, and bring each to its call's domain.
class Transport {
 public:
  // Finds what would keep it from starting, but for an address that is taken.
  static Status Check(const v1::ServerOptions& options);
  // `options` are resolved, and `history` is as in ServerStatus. The runtime, and all that the
  // handlers use, must outlive it. Calls are taken once Serve is called.
  static StatusOr<std::unique_ptr<Transport>> Listen(const v1::ServerOptions& options,
                                                     std::string history, Handlers handlers,
                                                     Leases& leases, ThreadedRuntime& runtime,
                                                     Executor::Observer observer);
  // Ends every call with kUnavailable, and waits until the runtime is idle.
  virtual ~Transport() = default;

  virtual void Serve() = 0;

  // With the port that was chosen.
  virtual std::string address() const = 0;
  // Adds the connections and the calls. Any thread may call it.
  virtual void Describe(v1::ServerStatus& status) const = 0;
};

}  // namespace forebay::server
