#pragma once

#include <sys/types.h>

#include "core/util/status.h"

namespace forebay::server {

// The user who opened the other end of an accepted socket, which is a Unix one or TCP on loopback.
// kNotFound if no process of this network namespace holds that end open. Thread-safe.
StatusOr<uid_t> PeerUserOf(int socket);

// PeerUserOf's two sources for TCP. The second reads the list of all sockets, so it is only for
// where the first is missing: in gVisor, or in a sandbox that forbids netlink.
StatusOr<uid_t> PeerUserFromSockDiag(int socket);
StatusOr<uid_t> PeerUserFromProc(int socket);

}  // namespace forebay::server
