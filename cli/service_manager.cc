#include "cli/service_manager.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstddef>
#include <cstdlib>
#include <system_error>

#include "core/util/log.h"
#include "core/util/text.h"

namespace forebay::cli {
namespace {

// Returns errno, or 0.
int SendDatagram(std::string_view path, std::string_view message) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) return ENAMETOOLONG;
  path.copy(address.sun_path, path.size());
  // A name in the abstract namespace.
  if (path.starts_with('@')) address.sun_path[0] = '\0';
  const int sender = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (sender < 0) return errno;
  const ssize_t sent =
      sendto(sender, message.data(), message.size(), 0, reinterpret_cast<sockaddr*>(&address),
             offsetof(sockaddr_un, sun_path) + path.size());
  const int error = sent < 0 ? errno : 0;
  close(sender);
  return error;
}

}  // namespace

void TellServiceManager(std::string_view message) {
  const char* const path = std::getenv("NOTIFY_SOCKET");
  if (path == nullptr || *path == '\0') return;
  if (const int error = SendDatagram(path, message); error != 0) {
    LogWarning(fmt::format("cannot tell the service manager at NOTIFY_SOCKET {}: {}", Quote(path),
                           std::generic_category().message(error)));
  }
}

}  // namespace forebay::cli
