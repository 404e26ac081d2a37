#pragma once

#include <memory>
#include <string>

#include "core/util/status.h"
#include "forebay/v1/options.pb.h"

namespace forebay::server {

// A running daemon: the catalog, served over gRPC and watched by Prometheus. Destroying it stops
// it, with no last checkpoint.
class Daemon {
 public:
  // Finds what is wrong with the options, without listening or touching the state directory.
  static Status Check(const v1::ServerOptions& options);
  // Restores the last checkpoint, and creates the options' tables and collectors, before it
  // listens.
  static StatusOr<std::unique_ptr<Daemon>> Start(const v1::ServerOptions& options);
  virtual ~Daemon() = default;

  // Ends every call, and then writes the last checkpoint. Call it at most once.
  virtual Status Stop() = 0;

  // With the ports that were chosen.
  virtual std::string address() const = 0;
  virtual std::string metrics_url() const = 0;
};

}  // namespace forebay::server
