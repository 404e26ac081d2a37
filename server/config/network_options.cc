#include "server/config/network_options.h"

#include <charconv>
#include <cstdlib>

#include "core/net/address.h"
#include "core/net/secrets.h"
#include "server/checks.h"

namespace forebay::server {
namespace {

Status ResolveHostAndPort(const char* key, std::string& address, const char* forms) {
  const size_t colon = address.rfind(':');
  int port = -1;
  const char* end = address.data() + address.size();
  if (colon == std::string::npos || colon == 0 || SocketPathOf(address) ||
      std::from_chars(address.data() + colon + 1, end, port).ptr != end || port < 0 ||
      port > 65535 || address.find_first_of(", /") != std::string::npos ||
      Printable(address) != address) {
    return Invalid("{} is {}; it must be {}, such as \"127.0.0.1:7410\"", key, Quote(address),
                   forms);
  }
  const std::string host = address.substr(0, colon);
  // The name stands for two addresses, so two daemons could each take one.
  address = fmt::format("{}:{}", host == "localhost" ? "127.0.0.1" : host, port);
  return OkStatus();
}

Status ResolveListen(v1::ServerOptions& options) {
  if (!options.has_listen()) options.set_listen("127.0.0.1:7410");
  if (const std::optional<std::string> path = SocketPathOf(options.listen())) {
    return Within("listen", CheckSocketPath(*path));
  }
  FOREBAY_TRY(ResolveHostAndPort("listen", *options.mutable_listen(), "unix:PATH or HOST:PORT"));
  // A token that proves empty stops the daemon when it is read.
  const bool knows_callers = options.has_tls_client_ca() || options.has_token_file() ||
                             std::getenv(kTokenVariable) != nullptr;
  if (IsLoopback(options.listen()) || options.insecure() ||
      (options.has_tls_cert() && knows_callers)) {
    return OkStatus();
  }
  return Invalid(
      "listen is {}, which is not loopback: {}. Use TLS (--tls-cert, --tls-key) with --token-file "
      "or --tls-client-ca, or pass --insecure if the network is trusted",
      Quote(options.listen()),
      knows_callers ? "the token would travel unencrypted" : "anyone who reaches it gets in");
}

Status ResolveMetrics(v1::ServerOptions& options) {
  if (!options.has_metrics()) options.set_metrics("127.0.0.1:7411");
  FOREBAY_TRY(ResolveHostAndPort("metrics", *options.mutable_metrics(), "HOST:PORT"));
  if (IsLoopback(options.metrics()) || options.public_metrics() || options.insecure()) {
    return OkStatus();
  }
  return Invalid(
      "metrics is {}, which is not loopback: anyone who reaches it can read them. Pass "
      "--public-metrics to allow that, as --insecure also does",
      Quote(options.metrics()));
}

Status ResolveLimits(v1::ServerOptions& options) {
  // Protobuf's own limit is 2 GiB.
  constexpr int64_t kMaxMessageSize = int64_t{2047} << 20;
  if (!options.has_max_message_size()) options.set_max_message_size(kMaxMessageSize);
  if (!options.has_max_connections()) options.set_max_connections(4096);
  if (!options.has_max_calls()) options.set_max_calls(65536);
  if (!options.has_max_worker_labels()) options.set_max_worker_labels(4096);
  if (!options.has_keepalive_timeout()) options.set_keepalive_timeout(300);
  FOREBAY_TRY(InRange("max_message_size", options.max_message_size(), 1024, kMaxMessageSize));
  FOREBAY_TRY(InRange("max_connections", options.max_connections(), 1));
  FOREBAY_TRY(InRange("max_calls", options.max_calls(), 1));
  FOREBAY_TRY(InRange("max_worker_labels", options.max_worker_labels(), 0));
  return InRange("keepalive_timeout", options.keepalive_timeout(), 1);
}

}  // namespace

Status ResolveNetwork(v1::ServerOptions& options) {
  if (options.has_tls_cert() != options.has_tls_key()) {
    return Invalid("tls_cert and tls_key go together; give both");
  }
  if (options.has_tls_client_ca() && !options.has_tls_cert()) {
    return Invalid("tls_client_ca needs tls_cert and tls_key");
  }
  FOREBAY_TRY(ResolveListen(options));
  FOREBAY_TRY(ResolveMetrics(options));
  return ResolveLimits(options);
}

}  // namespace forebay::server
