#pragma once

#include <memory>
#include <string>

#include "core/net/connection.h"
#include "core/net/wait.h"

namespace grpc {
class Channel;
}

namespace forebay {

// Makes gRPC's channel and waits for it to connect. A failure to is kUnavailable, and says what is
// known of why. Only Channel uses it.
StatusOr<std::shared_ptr<grpc::Channel>> Dial(const std::string& address,
                                              const ConnectionOptions& options, const Wait& wait);

// OK unless the channel's last attempt to connect failed in its TLS handshake.
Status TlsFailureOf(const std::shared_ptr<grpc::Channel>& channel, const std::string& address);

}  // namespace forebay
