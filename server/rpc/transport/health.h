#pragma once

#include <memory>
#include <set>

#include "server/rpc/call.h"

namespace forebay::server {

// gRPC's health protocol as an ordinary handler. The library's own service starts threads that
// poll every socket, and then have to wake ours for each message. It belongs to the transport's
// own domain, so no table holds it up.
class Health {
 public:
  static const google::protobuf::ServiceDescriptor& Service();

  // It must not outlive this.
  std::unique_ptr<Handler> MakeHandler(Call& call,
                                       const google::protobuf::MethodDescriptor& method);

  // Tells those who watch, and those who ask from now on.
  void StopServing();

 private:
  class Asker;

  bool serving_ = true;
  std::set<Call*> watchers_;
};

}  // namespace forebay::server
