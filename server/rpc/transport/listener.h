#pragma once

#include <memory>
#include <string>

#include "core/util/status.h"
#include "server/rpc/transport/descriptor.h"

namespace forebay::server {

// A listening socket that does not block, and that no other daemon can share.
class Listener {
 public:
  // `address` is HOST:PORT or unix:PATH, and resolved. A killed daemon's socket is replaced.
  static StatusOr<std::unique_ptr<Listener>> Open(const std::string& address);
  // The same, except that callers are still refused.
  static StatusOr<std::unique_ptr<Listener>> Bind(const std::string& address);
  // Removes a Unix socket. Its lock file stays: were it removed, two daemons could each lock one.
  ~Listener();

  // Lifts the umask from a Unix socket, for a daemon that checks its peers itself.
  Status LetEveryUserConnect() const;

  int socket() const { return socket_.get(); }
  // With the port that was chosen.
  const std::string& address() const { return address_; }

 private:
  explicit Listener(std::string address) : address_(std::move(address)) {}
  Status BindPort();
  Status BindPath(const std::string& path);

  std::string address_;
  Descriptor lock_;
  Descriptor socket_;
  // Set once the socket there is this one.
  std::string path_;
};

}  // namespace forebay::server
