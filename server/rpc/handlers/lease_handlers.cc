#include "server/rpc/handlers/handlers.h"

namespace forebay::server {
namespace {

class LeaseHandler final : public Handler {
 public:
  LeaseHandler(Call& call, Catalog& catalog) : call_(call), lease_(catalog.leases()) {}

  void OnRequest(std::shared_ptr<const Message> /*request*/) override {
    auto response = std::make_unique<v1::LeaseResponse>();
    response->set_lease(lease_.name());
    call_.Send(std::move(response));
  }

 private:
  Call& call_;
  Lease lease_;
};

}  // namespace

void AddLeaseHandlers(Catalog& catalog, Handlers& handlers) {
  AddHandler<LeaseHandler>(handlers, "Lease", catalog);
  AddImmediate<v1::ReadBlockRequest, v1::Batches>(
      handlers, "ReadBlock", [&catalog](const auto& request, auto& response) {
        Lease* const lease = catalog.leases().Find(request.lease());
        return lease == nullptr ? absl::NotFoundError("the lease has ended")
                                : lease->ReadBlock(request.block(), response);
      });
}

}  // namespace forebay::server
