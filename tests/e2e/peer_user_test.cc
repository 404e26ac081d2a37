#include "server/rpc/transport/peer_user.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "server/rpc/transport/descriptor.h"
#include "tests/support/testing.h"

namespace forebay::server {
namespace {

// Whether the caller's socket is an IPv6 one, as gRPC's are.
class PeerUser : public ::testing::TestWithParam<bool> {};

TEST_P(PeerUser, BothSourcesNameTheOwnerOfAnOpenSocketAndNobodyForAClosedOne) {
  const Descriptor listening(socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* const name = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  ASSERT_EQ(bind(listening.get(), name, size), 0);
  ASSERT_EQ(listen(listening.get(), 1), 0);
  ASSERT_EQ(getsockname(listening.get(), name, &size), 0);

  std::optional<Descriptor> caller(std::in_place,
                                   socket(GetParam() ? AF_INET6 : AF_INET, SOCK_STREAM, 0));
  if (!caller->valid()) GTEST_SKIP() << "this machine has no IPv6";
  const uid_t owner = geteuid() == 0 ? 54321 : geteuid();
  ASSERT_EQ(fchown(caller->get(), owner, getegid()), 0);
  sockaddr_in6 mapped = {.sin6_family = AF_INET6, .sin6_port = address.sin_port};
  inet_pton(AF_INET6, "::ffff:127.0.0.1", &mapped.sin6_addr);
  ASSERT_EQ(GetParam()
                ? connect(caller->get(), reinterpret_cast<sockaddr*>(&mapped), sizeof(mapped))
                : connect(caller->get(), name, size),
            0);
  const Descriptor accepted(accept(listening.get(), nullptr, nullptr));

  EXPECT_EQ(Must(PeerUserOf(accepted.get())), owner);
  EXPECT_EQ(Must(PeerUserFromProc(accepted.get())), owner);
  if (const StatusOr<uid_t> asked = PeerUserFromSockDiag(accepted.get()); asked.ok()) {
    EXPECT_EQ(*asked, owner);
  }
  caller.reset();
  EXPECT_TRUE(absl::IsNotFound(PeerUserOf(accepted.get()).status()));
  EXPECT_TRUE(absl::IsNotFound(PeerUserFromProc(accepted.get()).status()));
}

INSTANTIATE_TEST_SUITE_P(Sockets, PeerUser, ::testing::Bool());

}  // namespace
}  // namespace forebay::server
