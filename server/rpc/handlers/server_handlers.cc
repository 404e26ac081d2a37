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

Handlers AllHandlers(Catalog& catalog, Checkpointer* checkpointer,
                     const std::function<void(v1::ServerStatus&)>& describe) {
  Handlers handlers;
  AddImmediate<v1::GetStatusRequest, v1::ServerStatus>(
      handlers, "GetStatus", [describe](const auto&, v1::ServerStatus& status) {
        describe(status);
        return OkStatus();
      });
  handlers["Checkpoint"] = [&catalog, checkpointer](Call& call) {
    return std::make_unique<CheckpointHandler>(call, catalog, checkpointer);
  };
  AddTableHandlers(catalog, handlers);
  AddSampleHandlers(catalog, handlers);
  AddCollectorHandlers(catalog, handlers);
  AddConfigureHandlers(catalog, handlers);
  AddLeaseHandlers(catalog, handlers);
  AddWorkerHandlers(catalog, handlers);
  return handlers;
}

}  // namespace forebay::server
