#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/util/status.h"

// A daemon's address is HOST:PORT or unix:PATH.
namespace forebay {

// The PATH of unix:PATH, or of gRPC's other spelling, unix:///PATH.
std::optional<std::string> SocketPathOf(std::string_view address);
// Whether the kernel can take it as a socket's name.
Status CheckSocketPath(const std::string& path);

// Whether its spelling alone shows that traffic stays on this machine. No name is looked up.
bool IsLoopback(std::string_view address);

}  // namespace forebay
