#pragma once

#include "core/net/channel.h"
#include "tests/support/cluster.h"

namespace forebay {

// A daemon on loopback. `options` are in protobuf's text format.
std::unique_ptr<LocalDaemon> DaemonWith(const std::string& options);

StatusOr<Client> ClientOf(const LocalDaemon& daemon,
                          const ConnectionOptions& connection = {.reconnect_timeout = 0});

// `forebay serve --check` with these flags, and with `variables` such as "NAME=VALUE".
Finished CheckServeWith(const std::vector<std::string>& flags,
                        const std::vector<std::string>& variables = {});
// For EXPECT_TRUE: the command exited with 1, and said `text`.
::testing::AssertionResult ExitsSaying(const Finished& run, const std::string& text);

// Blocks until the stream ends, and returns how.
Status EndOf(ClientStream& stream);

// One plaintext call through curl, which shares no code with the daemon. Returns the headers, the
// body and the trailers.
std::string CurlCall(const std::string& address, const std::string& method,
                     const std::string& message, const std::string& authorization = "");

std::string MetricsOf(const Client& client);

}  // namespace forebay
