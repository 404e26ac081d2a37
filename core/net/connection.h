#pragma once

#include <optional>
#include <string>

#include "core/util/status.h"

namespace forebay {

// How a client or a worker reaches its daemon. Files are read once, when it connects.
struct ConnectionOptions {
  // Seconds for which it tries to get a lost connection back. With 0, a loss is an error at once.
  double reconnect_timeout = 120;
  // The connection counts as lost when the daemon answers nothing, not even a ping, for about this
  // many seconds of a call.
  double keepalive_timeout = 30;

  // At most one of the two. With neither, the variable FOREBAY_TOKEN, if it is set.
  std::optional<std::string> token;
  std::optional<std::string> token_file;

  // Encrypts, and checks the daemon's certificate. Each of the four options below implies it.
  bool tls = false;
  // A PEM file of the authorities to trust, in place of the system's.
  std::optional<std::string> tls_ca;
  // PEM files of this client's own certificate chain and key, for a daemon with tls_client_ca.
  std::optional<std::string> tls_cert;
  std::optional<std::string> tls_key;
  // The name that the daemon's certificate must have, if not the host of its address.
  std::optional<std::string> tls_server_name;

  // Allows the token to go unencrypted to an address other than loopback.
  bool insecure = false;

  bool uses_tls() const { return tls || tls_ca || tls_cert || tls_key || tls_server_name; }
};

// For a worker or its supervisor: if no token is given, FOREBAY_WORKER_TOKEN comes before
// FOREBAY_TOKEN.
StatusOr<ConnectionOptions> ForWorker(ConnectionOptions options);

// Checks the options for this address, and returns the token to send, if any.
StatusOr<std::optional<std::string>> TokenFor(const std::string& address,
                                              const ConnectionOptions& options);

}  // namespace forebay
