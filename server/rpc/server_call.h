#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include "core/util/clock.h"
#include "core/util/mutex.h"
#include "server/rpc/call.h"

namespace forebay::server {

// One RPC, between a transport's threads and its handler's domain. It brings requests to the
// domain, and decides what is read and written next, with at most one read and one write in flight.
// A subclass does the reading and writing.
//
// The methods of Call are for the domain, and the others for any thread. The call's lock is a leaf.
class ServerCall : public Call, public std::enable_shared_from_this<ServerCall> {
 public:
  using Request = StatusOr<std::shared_ptr<const Message>>;
  // kDone: the call has ended or was cancelled. It can come before any other, kArrived included.
  enum class Event { kArrived, kRead, kWritten, kFinished, kDone };

  const google::protobuf::MethodDescriptor& method() const { return method_; }
  // `request` is what a successful kRead brought. Arrivals go to Executor::Begin.
  void OnEvent(Event event, bool ok, Request request);

  Domain& domain() final { return *domain_; }
  int unsent() const final;
  void Send(Answer answer) final;
  void PauseReads(bool paused) final;
  void Finish(const Status& status) final;
  bool finished() const final { return finished_; }

 protected:
  explicit ServerCall(const google::protobuf::MethodDescriptor& method) : method_(method) {}

  // A request of `bytes`, which `parse` reads into a message of the method's input type.
  Request ParseRequest(int64_t bytes, int64_t max_bytes,
                       absl::FunctionRef<bool(Message&)> parse) const;
  // The text that the client gets with an error.
  static std::string StatusText(const Status& status);

  // These are called under no lock, and each leads to one event.

  // To kRead.
  virtual void StartRead() = 0;
  // To kWritten or, if the call ends with OK after this message, to kFinished.
  virtual void StartWrite(const Answer& answer, bool is_last) = 0;
  // To kFinished.
  virtual void StartFinish(const Status& status) = 0;

 private:
  friend class Executor;

  // Told the call's outcome once no event of it is still to come, and its handler is gone.
  using OnOver = std::function<void(StatusCode)>;

  // A call that is refused, by an error in place of its method, is not read.
  void OnArrived(const StatusOr<const Method*>& served, OnOver on_over);
  // As Finish, from any thread.
  void End(const Status& status);

  void OnRead(bool ok, Request request);
  void Route(std::shared_ptr<const Message> request);
  // Starts whatever is due: a read, a write or the finish.
  void Advance() ABSL_LOCKS_EXCLUDED(mutex_);
  // The next answer, if it is filled and may be written.
  std::optional<Answer> TakeAnswer() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // These three run in the domain.
  void Bind(const DomainPtr& domain, std::shared_ptr<const Message> request);
  void Deliver(std::shared_ptr<const Message> request);
  // After the running job: drops the handler if the call has finished, and has Advance called.
  void Touch();

  const google::protobuf::MethodDescriptor& method_;
  // Set before the first read.
  const Method* served_ = nullptr;

  // These belong to the domain.
  Domain* domain_ = nullptr;
  std::unique_ptr<Handler> handler_;
  bool finished_ = false;
  bool touched_ = false;

  mutable Mutex mutex_;
  // Set from the call's arrival until it is over.
  OnOver on_over_ ABSL_GUARDED_BY(mutex_);
  // Set from the first request on. It keeps domain_ alive.
  DomainPtr bound_ ABSL_GUARDED_BY(mutex_);
  bool has_handler_ ABSL_GUARDED_BY(mutex_) = false;
  std::deque<Answer> outbox_ ABSL_GUARDED_BY(mutex_);
  std::optional<Status> status_ ABSL_GUARDED_BY(mutex_);
  bool wants_read_ ABSL_GUARDED_BY(mutex_) = false;
  bool reads_paused_ ABSL_GUARDED_BY(mutex_) = false;
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  // A write or the finish is in flight.
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool finish_started_ ABSL_GUARDED_BY(mutex_) = false;
  bool done_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace forebay::server
