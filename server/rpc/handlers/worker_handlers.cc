#include "server/rpc/handlers/handlers.h"

namespace forebay::server {
namespace {

class WorkHandler final : public Handler, public WorkerLink {
 public:
  WorkHandler(Call& call, Catalog& catalog)
      : call_(call), catalog_(catalog), task_(catalog.scheduler(), [this] { SendOrders(); }) {}

  ~WorkHandler() override {
    if (worker_ != nullptr) collector_->OnConnectionLost(*worker_);
  }

  void OnRequest(std::shared_ptr<const Message> message) override {
    const auto& request = static_cast<const v1::WorkRequest&>(*message);
    if (worker_ == nullptr) {
      if (const Status joined = Join(request); !joined.ok()) call_.Finish(joined);
    } else if (request.has_progress()) {
      collector_->OnProgress(*worker_, request.progress(), message);
    } else if (request.has_ready()) {
      collector_->OnReady(*worker_, request.ready());
    } else if (request.has_goodbye()) {
      collector_->OnGoodbye(*worker_, request.goodbye());
    } else {
      collector_->Refuse(*worker_,
                         Invalid("after Hello, a worker sends Ready, Progress or Goodbye"));
    }
  }

  void OnSent() override { SendOrders(); }

  // Deferred, so that all the changes from one event leave as one message.
  void OrdersChanged() override {
    orders_changed_ = true;
    task_.RunSoon();
  }

  void Dismiss(const Status& reason) override {
    worker_ = nullptr;
    call_.Finish(reason);
  }

 private:
  Status Join(const v1::WorkRequest& request) {
    if (!request.has_hello()) return Invalid("a worker's first message must be Hello");
    FOREBAY_ASSIGN(collector_, catalog_.FindCollector(request.hello().collector()));
    FOREBAY_ASSIGN(worker_, collector_->Join(request.hello(), *this));
    auto response = std::make_unique<v1::WorkResponse>();
    response->mutable_welcome()->set_index(worker_->index);
    response->mutable_welcome()->set_incarnation(worker_->incarnation);
    response->mutable_welcome()->set_session(worker_->session.name);
    response->mutable_welcome()->set_steps_received(worker_->session.steps_received);
    response->mutable_welcome()->set_gather_seconds(collector_->GatherSeconds());
    for (const v1::ImageColumn& column : collector_->ImageColumns()) {
      *response->mutable_welcome()->add_image_columns() = column;
    }
    call_.Send(std::move(response));
    return OkStatus();
  }

  void SendOrders() {
    if (worker_ == nullptr || !orders_changed_ || !call_.CanSend()) return;
    auto response = std::make_unique<v1::WorkResponse>();
    ZeroCopyWriter zero_copy;
    EncodeOrders(worker_->session.orders, sent_weights_, *response->mutable_orders(), zero_copy);
    response->mutable_orders()->set_steps_received(worker_->session.steps_received);
    response->mutable_orders()->set_gather_seconds(collector_->GatherSeconds());
    sent_weights_ = worker_->session.orders.weights;
    orders_changed_ = false;
    call_.Send(std::move(response), std::move(zero_copy));
  }

  Call& call_;
  Catalog& catalog_;
  std::shared_ptr<Collector> collector_;
  Worker* worker_ = nullptr;
  WeightsPtr sent_weights_;
  bool orders_changed_ = false;
  Task task_;
};

}  // namespace

void AddWorkerHandlers(Catalog& catalog, Handlers& handlers) {
  AddHandler<WorkHandler>(handlers, "Work", catalog);
  AddImmediate<v1::ExpectWorkersRequest, v1::Empty>(
      handlers, "ExpectWorkers", [&catalog](const auto& request, auto&) -> Status {
        FOREBAY_ASSIGN(const auto collector, catalog.FindCollector(request.collector()));
        return collector->Expect({request.identities().begin(), request.identities().end()});
      });
  AddImmediate<v1::ReportWorkerExitRequest, v1::ReportWorkerExitResponse>(
      handlers, "ReportWorkerExit", [&catalog](const auto& request, auto& response) -> Status {
        FOREBAY_ASSIGN(const auto collector, catalog.FindCollector(request.collector()));
        response = collector->OnExitReport(request);
        return OkStatus();
      });
}

}  // namespace forebay::server
