#include "core/net/address.h"

#include <arpa/inet.h>
#include <sys/un.h>

#include "core/util/text.h"

namespace forebay {

std::optional<std::string> SocketPathOf(std::string_view address) {
  if (!address.starts_with("unix:")) return std::nullopt;
  return std::string(address.substr(address.starts_with("unix:///") ? 7 : 5));
}

Status CheckSocketPath(const std::string& path) {
  constexpr size_t kMaxBytes = sizeof(sockaddr_un::sun_path) - 1;
  if (path.empty() || Printable(path) != path) {
    return Invalid("the socket's path is {}; write unix:PATH, such as \"unix:/run/forebay.sock\"",
                   Quote(path));
  }
  if (path.size() > kMaxBytes) {
    return Invalid("the socket's path {} has {} bytes; the limit is {}", Quote(path), path.size(),
                   kMaxBytes);
  }
  return OkStatus();
}

bool IsLoopback(std::string_view address) {
  if (SocketPathOf(address)) return true;
  const std::string host(address.substr(0, address.rfind(':')));
  in_addr number = {};
  if (inet_pton(AF_INET, host.c_str(), &number) == 1) return ntohl(number.s_addr) >> 24 == 127;
  return host == "[::1]" || host == "localhost";
}

}  // namespace forebay
