#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "core/util/clock.h"
#include "server/rpc/call.h"

namespace forebay::server {

// The state of one RPC between its handler and a transport. It decides what is read and written
// next, with at most one read and one write in flight. A subclass does the reading and writing, and
// reports each completion to the Executor, whose lock guards all of this class.
class ServerCall : public Call, public std::enable_shared_from_this<ServerCall> {
 public:
  // Starts a read or a write. It is run without the lock, and keeps the call alive.
  using Operation = std::function<void()>;
  using Request = StatusOr<std::shared_ptr<const Message>>;
  // kDone: the call has ended or was cancelled. It can come before any other, kArrived included.
  enum class Event { kArrived, kRead, kWritten, kFinished, kDone };

  const google::protobuf::MethodDescriptor& method() const { return method_; }
  // `request` is what a successful kRead brought. Arrivals go to Executor::Begin.
  void OnEvent(Event event, bool ok, const Request& request);

  bool CanSend() const final { return !finished() && !writing_ && outbox_.empty(); }
  void Send(std::unique_ptr<Message> response, ZeroCopyWriter zero_copy) final;
  void Finish(const Status& status) final;
  bool finished() const final { return status_ || done_; }

 protected:
  struct Outgoing {
    std::unique_ptr<Message> message;
    ZeroCopyWriter zero_copy;
  };

  explicit ServerCall(const google::protobuf::MethodDescriptor& method) : method_(method) {}

  // These are called without the lock, and each leads to one event.

  // To kRead.
  virtual void StartRead() = 0;
  // To kWritten or, if the call ends with OK after this message, to kFinished.
  virtual void StartWrite(const Outgoing& outgoing, bool is_last) = 0;
  // To kFinished.
  virtual void StartFinish(const Status& status) = 0;

 private:
  friend class Executor;

  // With no handler, nothing is read.
  void OnArrived(std::unique_ptr<Handler> handler, Time now);
  void OnRead(bool ok, const Request& request);
  // Drops the handler if the call has finished, and adds what is to be started next.
  void TakeOperations(std::vector<Operation>& operations);
  Operation NextWrite();
  // No event of this call is still to come.
  bool over() const { return arrival_ && done_ && !reading_ && !writing_ && handler_ == nullptr; }

  const google::protobuf::MethodDescriptor& method_;
  // Tells the executor that TakeOperations has something new to do.
  std::function<void()> touched_;
  std::optional<Time> arrival_;
  std::unique_ptr<Handler> handler_;
  std::deque<std::shared_ptr<Outgoing>> outbox_;
  std::optional<Status> status_;
  bool wants_read_ = false;
  bool reading_ = false;
  // A write or the finish is in flight.
  bool writing_ = false;
  bool finish_started_ = false;
  bool done_ = false;
};

}  // namespace forebay::server
