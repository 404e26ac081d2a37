#pragma once

#include <memory>
#include <vector>

#include "server/rpc/call.h"

// gRPC's reflection protocol as an ordinary handler. The library's own service cannot be made to
// ask for a token on a connection without TLS.
namespace forebay::server {

using Services = std::vector<const google::protobuf::ServiceDescriptor*>;

// The versions of the protocol that the linked gRPC knows.
Services ReflectionServices();

// For the one method of any of those. It describes `served`, which must outlive it.
std::unique_ptr<Handler> MakeReflectionHandler(Call& call,
                                               const google::protobuf::MethodDescriptor& method,
                                               const Services& served);

}  // namespace forebay::server
