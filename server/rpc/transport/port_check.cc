#include "server/rpc/transport/port_check.h"

#include "server/rpc/transport/listener.h"

namespace forebay::server {

Status CheckPortFree(const std::string& address) { return Listener::Bind(address).status(); }

}  // namespace forebay::server
