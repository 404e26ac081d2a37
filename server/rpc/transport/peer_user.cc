#include "server/rpc/transport/peer_user.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <fstream>
#include <sstream>

#include "server/rpc/transport/descriptor.h"

namespace forebay::server {
namespace {

// In network byte order. An IPv4 address is the first word.
struct TcpEnd {
  bool ipv6 = false;
  std::array<uint32_t, 4> address = {};
  uint16_t port = 0;
};

// `ask` is getsockname or getpeername.
template <typename Ask>
StatusOr<TcpEnd> TcpEndOf(int socket, Ask ask) {
  sockaddr_in6 name = {};
  socklen_t size = sizeof(name);
  if (ask(socket, reinterpret_cast<sockaddr*>(&name), &size) != 0) {
    return absl::NotFoundError("the connection has ended");
  }
  // Both families keep the port in the same place.
  TcpEnd end = {.ipv6 = name.sin6_family == AF_INET6, .port = name.sin6_port};
  if (end.ipv6) {
    std::memcpy(end.address.data(), &name.sin6_addr, sizeof(name.sin6_addr));
  } else {
    sockaddr_in ipv4 = {};
    std::memcpy(&ipv4, &name, sizeof(ipv4));
    end.address[0] = ipv4.sin_addr.s_addr;
  }
  return end;
}

// As /proc/net/tcp6 or /proc/net/tcp has it. gRPC reaches IPv4 addresses from IPv6 sockets.
std::string ProcText(const TcpEnd& end, bool in_ipv6_list) {
  if (!in_ipv6_list) return fmt::format("{:08X}:{:04X}", end.address[0], ntohs(end.port));
  const std::array<uint32_t, 4> words =
      end.ipv6 ? end.address : std::array<uint32_t, 4>{0, 0, htonl(0xffff), end.address[0]};
  return fmt::format("{:08X}{:08X}{:08X}{:08X}:{:04X}", words[0], words[1], words[2], words[3],
                     ntohs(end.port));
}

// The kernel shows a socket that was closed as root's, and one that listens in place of a missing
// one. So only an established socket that a process still holds counts.
bool IsHeldOpen(unsigned state, uint64_t inode) { return state == TCP_ESTABLISHED && inode != 0; }

Status NoLocalPeer() { return absl::NotFoundError("no process here holds its other end"); }

}  // namespace

StatusOr<uid_t> PeerUserFromSockDiag(int socket) {
  FOREBAY_ASSIGN(const TcpEnd own, TcpEndOf(socket, getsockname));
  FOREBAY_ASSIGN(const TcpEnd peer, TcpEndOf(socket, getpeername));
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request = {};
  request.header.nlmsg_len = sizeof(request);
  request.header.nlmsg_type = SOCK_DIAG_BY_FAMILY;
  request.header.nlmsg_flags = NLM_F_REQUEST;
  request.body.sdiag_family = own.ipv6 ? AF_INET6 : AF_INET;
  request.body.sdiag_protocol = IPPROTO_TCP;
  inet_diag_sockid& id = request.body.id;
  id.idiag_sport = peer.port;
  id.idiag_dport = own.port;
  std::memcpy(id.idiag_src, peer.address.data(), sizeof(id.idiag_src));
  std::memcpy(id.idiag_dst, own.address.data(), sizeof(id.idiag_dst));
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;

  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } answer = {};
  // The kernel has answered by the time that send returns.
  const Descriptor kernel(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (!kernel.valid() || send(kernel.get(), &request, sizeof(request), 0) < 0 ||
      recv(kernel.get(), &answer, sizeof(answer), MSG_DONTWAIT) != ssize_t{sizeof(answer)} ||
      answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    // A kernel without sock_diag for TCP gives the same error as for a socket that it lacks.
    return absl::UnavailableError("sock_diag has no answer");
  }
  if (!IsHeldOpen(answer.body.idiag_state, answer.body.idiag_inode)) return NoLocalPeer();
  return answer.body.idiag_uid;
}

StatusOr<uid_t> PeerUserFromProc(int socket) {
  FOREBAY_ASSIGN(const TcpEnd own, TcpEndOf(socket, getsockname));
  FOREBAY_ASSIGN(const TcpEnd peer, TcpEndOf(socket, getpeername));
  for (const bool ipv6 : {true, false}) {
    if (own.ipv6 && !ipv6) break;
    const std::string ends = fmt::format(" {} {} ", ProcText(peer, ipv6), ProcText(own, ipv6));
    std::ifstream list(ipv6 ? "/proc/self/net/tcp6" : "/proc/self/net/tcp");
    for (std::string line; std::getline(list, line);) {
      const size_t found = line.find(ends);
      if (found == std::string::npos) continue;
      std::istringstream fields(line.substr(found + ends.size()));
      unsigned state = 0;
      uid_t user = 0;
      uint64_t inode = 0;
      std::string other;
      fields >> std::hex >> state >> std::dec >> other >> other >> other >> user >> other >> inode;
      if (fields && IsHeldOpen(state, inode)) return user;
    }
  }
  return NoLocalPeer();
}

StatusOr<uid_t> PeerUserOf(int socket) {
  int family = 0;
  socklen_t size = sizeof(family);
  if (getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &family, &size) == 0 && family == AF_UNIX) {
    ucred peer = {};
    size = sizeof(peer);
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return NoLocalPeer();
    return peer.uid;
  }
  const StatusOr<uid_t> user = PeerUserFromSockDiag(socket);
  return absl::IsUnavailable(user.status()) ? PeerUserFromProc(socket) : user;
}

}  // namespace forebay::server
