#pragma once

#include <memory>
#include <string>

#include "core/net/grpc_support.h"
#include "forebay/v1/options.pb.h"
#include "forebay/v1/status.pb.h"
#include "server/rpc/transport/acceptor.h"
#include "server/rpc/transport/access.h"

namespace forebay::server {

// Brings connections to a gRPC server, with the options' TLS, limits and keepalive. Those over
// max_connections, and those of users who are not allowed, go to servers of their own, which only
// answer the health check and tell each other call why it is refused.
class ConnectionGate {
 public:
  // `options` are resolved. Both must outlive it.
  ConnectionGate(const v1::ServerOptions& options, const Access& access);
  ~ConnectionGate();

  // Builds and starts the server, which has no service of gRPC's own, and listens.
  // `server` is set even if listening then fails. Call it once.
  Status Open(grpc::ServerBuilder& builder, std::unique_ptr<grpc::Server>& server);
  // Lets nobody else in. Call it before the server is shut down.
  void Close();

  // With the port that was chosen.
  const std::string& address() const { return address_; }
  // Thread-safe, once Open has returned.
  void Describe(v1::ConnectionStatus& status) const;

 private:
  class RefusingServer;

  Acceptor::Receiver Prepare(grpc::ServerBuilder& builder) const;

  const v1::ServerOptions& options_;
  const Access& access_;
  std::string address_;
  // The acceptor owns it.
  int listening_socket_ = -1;
  // Only the acceptor's thread uses these two, until it stops.
  std::unique_ptr<RefusingServer> over_limit_;
  std::unique_ptr<RefusingServer> not_allowed_;
  std::unique_ptr<Acceptor> acceptor_;
};

}  // namespace forebay::server
