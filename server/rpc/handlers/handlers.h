#pragma once

#include "server/catalog.h"
#include "server/rpc/call.h"

// Handlers only check, translate and forward.
namespace forebay::server {

class Checkpointer;

// Fills in a status, from a thread that is in no table's domain. A brief one leaves the tables and
// collectors out, and so waits for none of them.
using DescribeServer = std::function<void(v1::ServerStatus& status, bool brief)>;

// One for every method. `checkpointer` is null without a state directory.
Handlers AllHandlers(Catalog& catalog, Checkpointer* checkpointer, const DescribeServer& describe);

void AddTableHandlers(Catalog& catalog, Handlers& handlers);
void AddWriteHandlers(Catalog& catalog, Handlers& handlers);
void AddSampleHandlers(Catalog& catalog, Handlers& handlers);
void AddFrameHandlers(Catalog& catalog, Handlers& handlers);
void AddCollectorHandlers(Catalog& catalog, Handlers& handlers);
void AddConfigureHandlers(Catalog& catalog, Handlers& handlers);
void AddLeaseHandlers(Catalog& catalog, Handlers& handlers);
void AddWorkerHandlers(Catalog& catalog, Handlers& handlers);

// Sends a call to the domain of the table or collector that its request names.
template <typename Request>
Method::Route RouteByName(const Catalog& catalog) {
  return [&catalog](const Message& message) {
    const auto& request = static_cast<const Request&>(message);
    if constexpr (requires { request.table(); }) {
      return catalog.DomainOfTable(request.table());
    } else {
      return catalog.DomainOfCollector(request.collector());
    }
  };
}

// A method whose handler is made from the call and the catalog.
template <typename HandlerType>
Method MethodOf(Catalog& catalog, Method::Route route) {
  return {std::move(route),
          [&catalog](Call& call) { return std::make_unique<HandlerType>(call, catalog); }};
}

// A unary method that never waits. `answer` takes (const Request&, Response&).
template <typename Request, typename Response, typename Function>
Method Immediate(Method::Route route, Function answer) {
  class ImmediateHandler final : public Handler {
   public:
    ImmediateHandler(Call& call, Function answer) : call_(call), answer_(std::move(answer)) {}

    void OnRequest(std::shared_ptr<const Message> request) override {
      auto response = std::make_unique<Response>();
      const Status status = answer_(static_cast<const Request&>(*request), *response);
      if (status.ok()) call_.Send(std::move(response));
      call_.Finish(status);
    }

   private:
    Call& call_;
    Function answer_;
  };
  return {std::move(route),
          [answer](Call& call) { return std::make_unique<ImmediateHandler>(call, answer); }};
}

// The same for a method that changes something, and whose request may be sent again.
template <typename Request, typename Response, typename Function>
Method Once(Method::Route route, RequestDedupCache& dedup_cache, Function answer) {
  return Immediate<Request, Response>(
      std::move(route),
      [&dedup_cache, answer](const Request& request, Response& response) -> Status {
        FOREBAY_ASSIGN(const bool repeated, dedup_cache.Repeat(request.id(), response));
        if (repeated) return OkStatus();
        FOREBAY_TRY(answer(request, response));
        dedup_cache.Keep(request.id(), response);
        return OkStatus();
      });
}

// When a request's `timeout` runs out.
template <typename Request>
StatusOr<Time> DeadlineOf(const Request& request, Time now) {
  if (!(request.timeout() >= 0))
    return Invalid("timeout is {}; it must be at least 0", request.timeout());
  return request.has_timeout() ? now + FromSeconds(request.timeout()) : kNever;
}

// A unary method that may wait, for as long as its request's `timeout`.
template <typename Request, typename Response>
class WaitingHandler : public Handler {
 public:
  WaitingHandler(Call& call, Catalog& catalog)
      : call_(call), catalog_(catalog), task_(call.domain().scheduler(), [this] { Try(); }) {}

  void OnRequest(std::shared_ptr<const Message> request) final {
    request_ = std::static_pointer_cast<const Request>(request);
    const StatusOr<Time> deadline = DeadlineOf(*request_, now());
    const StatusOr<Signal*> signal = deadline.ok() ? Begin(catalog_) : deadline.status();
    if (!signal.ok()) return call_.Finish(signal.status());
    deadline_ = *deadline;
    task_.Listen(**signal);
    Try();
  }

 protected:
  const std::shared_ptr<const Request>& request() const { return request_; }
  Catalog& catalog() const { return catalog_; }
  Time now() const { return call_.domain().scheduler().now(); }
  // For the attempt that fills the response: all of its answer but the message.
  Answer& answer() { return answer_; }
  // For a cause of waiting that ends without the signal.
  void TrySoon() { task_.RunSoon(); }
  bool timed_out() const { return now() >= deadline_; }

  // Checks the request, and returns the signal after which another attempt may succeed.
  virtual StatusOr<Signal*> Begin(Catalog& catalog) = 0;
  // True if it has filled the response, false to wait.
  virtual StatusOr<bool> Attempt(Response& response) = 0;
  // False while the call's own work is under way, whose end notifies the signal.
  virtual bool MayTimeOut() const { return true; }
  // Says what the last attempt was waiting for.
  virtual Status Timeout() = 0;

 private:
  void Try() {
    if (call_.finished()) return;
    auto response = std::make_unique<Response>();
    const StatusOr<bool> done = Attempt(*response);
    if (done.ok() && !*done) {
      if (!MayTimeOut()) return;
      if (timed_out()) return call_.Finish(Timeout());
      return task_.RunBy(deadline_);
    }
    answer_.message = std::move(response);
    if (done.ok()) call_.Send(std::move(answer_));
    call_.Finish(done.status());
  }

  Call& call_;
  Catalog& catalog_;
  std::shared_ptr<const Request> request_;
  Answer answer_;
  Time deadline_ = kNever;
  Task task_;
};

}  // namespace forebay::server
