#include "core/net/connection.h"

#include "core/net/address.h"
#include "core/net/secrets.h"
#include "core/util/text.h"

namespace forebay {
namespace {

Status CheckConnectionOptions(const ConnectionOptions& options) {
  if (!(options.reconnect_timeout >= 0)) {
    return Invalid("reconnect_timeout is {}; it must be 0 or more seconds",
                   options.reconnect_timeout);
  }
  if (!(options.keepalive_timeout >= 1)) {
    return Invalid("keepalive_timeout is {}; it must be 1 or more seconds",
                   options.keepalive_timeout);
  }
  if (options.token && options.token_file) return Invalid("give token or token_file, not both");
  if (options.tls_cert.has_value() != options.tls_key.has_value()) {
    return Invalid("tls_cert and tls_key go together; give both");
  }
  const std::optional<std::string>& name = options.tls_server_name;
  return name ? Within("tls_server_name", CheckName("host", *name)) : OkStatus();
}

}  // namespace

StatusOr<ConnectionOptions> ForWorker(ConnectionOptions options) {
  if (!options.token && !options.token_file) {
    FOREBAY_ASSIGN(options.token, FindToken("", std::nullopt, kWorkerTokenVariable));
  }
  return options;
}

StatusOr<std::optional<std::string>> TokenFor(const std::string& address,
                                              const ConnectionOptions& options) {
  FOREBAY_TRY(CheckConnectionOptions(options));
  std::optional<std::string> token;
  if (options.token) {
    FOREBAY_ASSIGN(token, CleanToken("token", *options.token));
  } else {
    FOREBAY_ASSIGN(token, FindToken("token_file", options.token_file, kTokenVariable));
  }
  if (token && !options.uses_tls() && !options.insecure && !IsLoopback(address)) {
    return Invalid(
        "the token would go unencrypted to {}, which is not loopback; use tls or tls_ca, or "
        "insecure if the network is trusted",
        Printable(address));
  }
  return token;
}

}  // namespace forebay
