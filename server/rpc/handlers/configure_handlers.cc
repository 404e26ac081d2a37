#include "server/config/option_changes.h"
#include "server/rpc/handlers/handlers.h"

namespace forebay::server {
namespace {

template <typename Request>
OptionNames OptionsNamedBy(const Request& request) {
  if (request.fields().empty()) return NamesOfSetOptions(request.options());
  return {request.fields().begin(), request.fields().end()};
}

class ConfigureTableHandler final
    : public WaitingHandler<v1::ConfigureTableRequest, v1::TableStatus> {
 public:
  using WaitingHandler::WaitingHandler;

 private:
  StatusOr<Signal*> Begin(Catalog& catalog) override {
    FOREBAY_ASSIGN(table_, catalog.FindTable(request()->table()));
    return &table_->changed();
  }

  StatusOr<bool> Attempt(v1::TableStatus& response) override {
    FOREBAY_ASSIGN(const bool done,
                   table_->Configure(request()->options(), OptionsNamedBy(*request())));
    if (done) table_->Describe(response);
    return done;
  }

  Status Timeout() override {
    return table_->Named(absl::DeadlineExceededError(
        "timed out waiting for a checkpoint to save its frames; nothing was changed"));
  }

  std::shared_ptr<Table> table_;
};

}  // namespace

void AddConfigureHandlers(Catalog& catalog, Handlers& handlers) {
  handlers["ConfigureTable"] =
      MethodOf<ConfigureTableHandler>(catalog, RouteByName<v1::ConfigureTableRequest>(catalog));
  handlers["ConfigureCollector"] = Immediate<v1::ConfigureCollectorRequest, v1::CollectorStatus>(
      RouteByName<v1::ConfigureCollectorRequest>(catalog),
      [&catalog](const auto& request, auto& response) -> Status {
        FOREBAY_ASSIGN(const auto collector, catalog.FindCollector(request.collector()));
        FOREBAY_TRY(collector->Configure(request.options(), OptionsNamedBy(request)));
        collector->Describe(response);
        return OkStatus();
      });
}

}  // namespace forebay::server
