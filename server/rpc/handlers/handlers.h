#pragma once

#include "server/catalog.h"
#include "server/rpc/call.h"

// Handlers only check, translate and forward.
namespace forebay::server {

class Checkpointer;

// One for every method. `checkpointer` is null without a state directory.
Handlers AllHandlers(Catalog& catalog, Checkpointer* checkpointer,
                     const std::function<void(v1::ServerStatus&)>& describe);

void AddTableHandlers(Catalog& catalog, Handlers& handlers);
void AddSampleHandlers(Catalog& catalog, Handlers& handlers);
void AddCollectorHandlers(Catalog& catalog, Handlers& handlers);
void AddConfigureHandlers(Catalog& catalog, Handlers& handlers);
void AddLeaseHandlers(Catalog& catalog, Handlers& handlers);
void AddWorkerHandlers(Catalog& catalog, Handlers& handlers);

// Adds a method whose handler is made from the call and the catalog.
template <typename HandlerType>
void AddHandler(Handlers& handlers, const char* method, Catalog& catalog) {
  handlers[method] = [&catalog](Call& call) {
    return std::make_unique<HandlerType>(call, catalog);
  };
}

// Adds a unary method that never waits. `answer` takes (const Request&, Response&).
template <typename Request, typename Response, typename Answer>
void AddImmediate(Handlers& handlers, const char* method, Answer answer) {
  class Immediate final : public Handler {
   public:
    Immediate(Call& call, Answer answer) : call_(call), answer_(answer) {}

    void OnRequest(std::shared_ptr<const Message> request) override {
      auto response = std::make_unique<Response>();
      const Status status = answer_(static_cast<const Request&>(*request), *response);
      if (status.ok()) call_.Send(std::move(response));
      call_.Finish(status);
    }

   private:
    Call& call_;
    Answer answer_;
  };
  handlers[method] = [answer](Call& call) { return std::make_unique<Immediate>(call, answer); };
}

// The same for a method that changes something, and whose request may be sent again.
template <typename Request, typename Response, typename Answer>
void AddOnce(Handlers& handlers, const char* method, RequestDedupCache& dedup_cache,
             Answer answer) {
  AddImmediate<Request, Response>(
      handlers, method,
      [&dedup_cache, answer](const Request& request, Response& response) -> Status {
        FOREBAY_ASSIGN(const bool repeated, dedup_cache.Repeat(request.id(), response));
        if (repeated) return OkStatus();
        FOREBAY_TRY(answer(request, response));
        dedup_cache.Keep(request.id(), response);
        return OkStatus();
      });
}

// A unary method that may wait, for as long as its request's `timeout`.
template <typename Request, typename Response>
class WaitingHandler : public Handler {
 public:
  WaitingHandler(Call& call, Catalog& catalog)
      : call_(call), catalog_(catalog), task_(catalog.scheduler(), [this] { Try(); }) {}

  void OnRequest(std::shared_ptr<const Message> request) final {
    request_ = std::static_pointer_cast<const Request>(request);
    if (!(request_->timeout() >= 0)) {
      return call_.Finish(Invalid("timeout is {}; it must be at least 0", request_->timeout()));
    }
    if (request_->has_timeout()) {
      deadline_ = catalog_.scheduler().now() + FromSeconds(request_->timeout());
    }
    const StatusOr<Signal*> signal = Begin(catalog_);
    if (!signal.ok()) return call_.Finish(signal.status());
    task_.Listen(**signal);
    Try();
  }

 protected:
  const std::shared_ptr<const Request>& request() const { return request_; }
  Catalog& catalog() const { return catalog_; }
  // For the attempt that fills the response.
  ZeroCopyWriter& zero_copy() { return zero_copy_; }

  // Checks the request, and returns the signal after which another attempt may succeed.
  virtual StatusOr<Signal*> Begin(Catalog& catalog) = 0;
  // True if it has filled the response, false to wait.
  virtual StatusOr<bool> Attempt(Response& response) = 0;
  // Says what the last attempt was waiting for.
  virtual Status Timeout() = 0;

 private:
  void Try() {
    if (call_.finished()) return;
    auto response = std::make_unique<Response>();
    const StatusOr<bool> done = Attempt(*response);
    if (done.ok() && !*done) {
      if (catalog_.scheduler().now() >= deadline_) return call_.Finish(Timeout());
      return task_.RunBy(deadline_);
    }
    if (done.ok()) call_.Send(std::move(response), std::move(zero_copy_));
    call_.Finish(done.status());
  }

  Call& call_;
  Catalog& catalog_;
  std::shared_ptr<const Request> request_;
  ZeroCopyWriter zero_copy_;
  Time deadline_ = kNever;
  Task task_;
};

}  // namespace forebay::server
