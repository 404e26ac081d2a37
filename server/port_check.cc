#include "server/port_check.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <memory>
#include <system_error>

#include "core/text.h"

namespace forebay::server {

Status CheckPortFree(const std::string& address) {
  const auto cannot = [&address](std::string_view why) {
    return Error(StatusCode::kUnavailable, "cannot listen on {}: {}", Printable(address), why);
  };
  const size_t colon = address.rfind(':');
  std::string host = address.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), address.c_str() + colon + 1, &hints, &found)) {
    return cannot(gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  const int probe = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (probe < 0) return cannot(std::generic_category().message(errno));
  // As the real listeners do, so that the connections of a daemon just stopped do not count.
  const int on = 1;
  setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  const int error = bind(probe, found->ai_addr, found->ai_addrlen) == 0 ? 0 : errno;
  close(probe);
  return error == 0 ? OkStatus() : cannot(std::generic_category().message(error));
}

}  // namespace forebay::server
