#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "core/util/status.h"
#include "core/wire/zero_copy_writer.h"
#include "google/protobuf/message.h"

// The seam between gRPC and the handlers. Everything here runs under the daemon's one lock, and
// must not block.
namespace forebay::server {

using Message = google::protobuf::Message;

// One RPC, as its handler sees it.
class Call {
 public:
  virtual ~Call() = default;

  // Whether all earlier messages have left. A stream sends only then, so that a peer that does not
  // read cannot fill the daemon's memory.
  virtual bool CanSend() const = 0;
  virtual void Send(std::unique_ptr<Message> response, ZeroCopyWriter zero_copy) = 0;
  void Send(std::unique_ptr<Message> response) { Send(std::move(response), ZeroCopyWriter()); }

  // Ends the call once what was sent has left. Later calls of Send and Finish are ignored.
  virtual void Finish(const Status& status) = 0;
  virtual bool finished() const = 0;
};

// Destroyed when the call ends or is cancelled, though never while one of its methods runs.
class Handler {
 public:
  virtual ~Handler() = default;

  // `request` is of the method's input type.
  virtual void OnRequest(std::shared_ptr<const Message> request) = 0;
  virtual void OnSent() {}
};

// By method name. A streaming call ends with OK when the client closes its side.
using Handlers = std::map<std::string, std::function<std::unique_ptr<Handler>(Call&)>, std::less<>>;

}  // namespace forebay::server
