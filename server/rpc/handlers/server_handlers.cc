#include "server/checkpoint/checkpointer.h"
#include "server/rpc/handlers/handlers.h"

namespace forebay::server {
namespace {

class CheckpointHandler final
    : public WaitingHandler<v1::CheckpointRequest, v1::CheckpointResponse> {
 public:
  CheckpointHandler(Call& call, Catalog& catalog, Checkpointer* checkpointer)
      : WaitingHandler(call, catalog), checkpointer_(checkpointer) {}

 private:
  StatusOr<Signal*> Begin(Catalog& /*catalog*/) override {
    if (checkpointer_ == nullptr) {
      return absl::FailedPreconditionError(
          "the daemon has no state_dir to keep checkpoints in; start it with one");
    }
    ticket_ = checkpointer_->Request();
    return &checkpointer_->changed();
  }

  StatusOr<bool> Attempt(v1::CheckpointResponse& response) override {
    const std::optional<StatusOr<v1::CheckpointInfo>> outcome = checkpointer_->Outcome(ticket_);
    if (!outcome) return false;
    FOREBAY_ASSIGN(*response.mutable_checkpoint(), *outcome);
    return true;
  }

  Status Timeout() override {
    return absl::DeadlineExceededError("timed out waiting for the checkpoint, which goes on");
  }

  Checkpointer* const checkpointer_;
  int64_t ticket_ = 0;
};

}  // namespace

Handlers AllHandlers(Catalog& catalog, Checkpointer* checkpointer, const DescribeServer& describe) {
  Handlers handlers;
  // A whole status waits for each table in turn, so it has a domain in which nothing else waits.
  const auto status_route = [whole = catalog.runtime().MakeDomain(),
                             brief = catalog.runtime().MakeDomain()](const Message& request) {
    return static_cast<const v1::GetStatusRequest&>(request).brief() ? brief : whole;
  };
  handlers["GetStatus"] = Immediate<v1::GetStatusRequest, v1::ServerStatus>(
      status_route, [describe](const auto& request, v1::ServerStatus& status) {
        describe(status, request.brief());
        return OkStatus();
      });
  handlers["Checkpoint"] = {RouteTo(catalog.domain()), [&catalog, checkpointer](Call& call) {
                              return std::make_unique<CheckpointHandler>(call, catalog,
                                                                         checkpointer);
                            }};
  AddTableHandlers(catalog, handlers);
  AddWriteHandlers(catalog, handlers);
  AddSampleHandlers(catalog, handlers);
  AddFrameHandlers(catalog, handlers);
  AddCollectorHandlers(catalog, handlers);
  AddConfigureHandlers(catalog, handlers);
  AddLeaseHandlers(catalog, handlers);
  AddWorkerHandlers(catalog, handlers);
  return handlers;
}

}  // namespace forebay::server
