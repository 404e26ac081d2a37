#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "core/util/status.h"
#include "core/wire/zero_copy_writer.h"
#include "google/protobuf/message.h"
#include "server/runtime/completion.h"
#include "server/runtime/domain.h"

// The seam between a transport and the handlers. A call's first request says which domain the call
// belongs to. Its handler is made, run and destroyed there.
namespace forebay::server {

using Message = google::protobuf::Message;

// A message that is to leave once its batches are filled.
struct Answer {
  std::unique_ptr<Message> message;
  ZeroCopyWriter zero_copy;
  // If that work fails, the call ends with its error.
  CompletionPtr filled;
};

// One RPC, as its handler sees it.
class Call {
 public:
  virtual ~Call() = default;

  virtual Domain& domain() = 0;

  // How many answers have not left yet.
  virtual int unsent() const = 0;
  // A stream sends only then, so that a peer that does not read cannot fill the daemon's memory.
  bool CanSend() const { return !finished() && unsent() == 0; }
  // Answers leave in order.
  virtual void Send(Answer answer) = 0;
  void Send(std::unique_ptr<Message> message) { Send(Answer{std::move(message)}); }

  // While reads are paused no request arrives, and the client's are left to wait on the network.
  virtual void PauseReads(bool paused) = 0;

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

// A streaming call ends with OK when the client closes its side.
struct Method {
  using Route = std::function<StatusOr<DomainPtr>(const Message& first_request)>;

  // Called on any thread. An error ends the call.
  Route route;
  std::function<std::unique_ptr<Handler>(Call&)> make_handler;
};

// Sends every call of a method to one domain.
inline Method::Route RouteTo(DomainPtr domain) {
  return [domain = std::move(domain)](const Message& /*request*/) { return domain; };
}

// By method name.
using Handlers = std::map<std::string, Method, std::less<>>;

}  // namespace forebay::server
