#include "server/daemon.h"

#include "server/catalog.h"
#include "server/metrics/exporter.h"
#include "server/options.h"
#include "server/port_check.h"
#include "server/rpc/handlers.h"
#include "server/rpc/transport.h"

namespace forebay::server {
namespace {

Status Declare(const v1::ServerOptions& options, Catalog& catalog) {
  for (const auto& table : options.tables()) {
    FOREBAY_TRY(catalog.CreateTable(table.first, table.second).status());
  }
  for (const auto& collector : options.collectors()) {
    FOREBAY_TRY(catalog.CreateCollector(collector.first, collector.second).status());
  }
  return OkStatus();
}

class RunningDaemon final : public Daemon {
 public:
  explicit RunningDaemon(v1::ServerOptions options)
      : options_(std::move(options)),
        catalog_(scheduler_, options_.memory_limit(), options_.shared_memory_limit()) {}

  // The two call each other, so the exporter stops first and is destroyed last.
  ~RunningDaemon() override {
    if (exporter_ != nullptr) exporter_->Stop();
  }

  Status Start() {
    // The first look at CUDA can take seconds, which must not be spent under the lock.
    Gpus().IgnoreError();
    FOREBAY_TRY(Declare(options_, catalog_));
    FOREBAY_TRY(CheckPortFree(options_.listen()));
    FOREBAY_ASSIGN(exporter_, Exporter::Start(options_.metrics()));
    catalog_.set_metrics_url(exporter_->url());
    FOREBAY_ASSIGN(transport_,
                   Transport::Start(options_, AllHandlers(), scheduler_,
                                    std::bind_front(&Exporter::CountCall, exporter_.get())));
    transport_->Run([this] { serving_ = transport_.get(); });
    exporter_->Expose([this] {
      v1::ServerStatus status;
      transport_->Inspect([&] { Describe(status); });
      return status;
    });
    return OkStatus();
  }

  std::string address() const override { return transport_->address(); }

  Status Stop() override { return OkStatus(); }

  std::string metrics_url() const override { return exporter_->url(); }

 private:
  void Describe(v1::ServerStatus& status) const {
    catalog_.Describe(status);
    if (serving_ != nullptr) serving_->Describe(*status.mutable_connections());
  }

  Handlers AllHandlers() {
    Handlers handlers;
    AddImmediate<v1::GetStatusRequest, v1::ServerStatus>(
        handlers, "GetStatus", [this](const auto&, v1::ServerStatus& status) {
          Describe(status);
          return OkStatus();
        });
    AddImmediate<v1::CheckpointRequest, v1::CheckpointResponse>(
        handlers, "Checkpoint", [](const auto&, auto&) {
          return absl::FailedPreconditionError("the daemon has no state_dir");
        });
    AddTableHandlers(catalog_, handlers);
    AddSampleHandlers(catalog_, handlers);
    AddCollectorHandlers(catalog_, handlers);
    AddLeaseHandlers(catalog_, handlers);
    AddWorkerHandlers(catalog_, handlers);
    return handlers;
  }

  const v1::ServerOptions options_;
  Scheduler scheduler_;
  Catalog catalog_;
  std::unique_ptr<Exporter> exporter_;
  // The transport again, set under its lock.
  Transport* serving_ = nullptr;
  std::unique_ptr<Transport> transport_;
};

}  // namespace

Status Daemon::Check(const v1::ServerOptions& options) {
  FOREBAY_ASSIGN(const v1::ServerOptions resolved, Resolve(options));
  Scheduler scheduler;
  Catalog catalog(scheduler, resolved.memory_limit());
  FOREBAY_TRY(Declare(resolved, catalog));
  return Transport::Check(resolved);
}

StatusOr<std::unique_ptr<Daemon>> Daemon::Start(const v1::ServerOptions& options) {
  FOREBAY_ASSIGN(v1::ServerOptions resolved, Resolve(options));
  auto daemon = std::make_unique<RunningDaemon>(std::move(resolved));
  FOREBAY_TRY(daemon->Start());
  return {std::move(daemon)};
}

}  // namespace forebay::server
