#pragma once

#include <string_view>

namespace forebay::cli {

// Sends systemd a message of sd_notify(3), such as "READY=1", if NOTIFY_SOCKET is set. That is one
// datagram, which is not worth a wheel's carrying libsystemd. A failure is logged.
void TellServiceManager(std::string_view message);

}  // namespace forebay::cli
