#include "server/rpc/handlers/handlers.h"

namespace forebay::server {
namespace {

class LeaseHandler final : public Handler {
 public:
  LeaseHandler(Call& call, Catalog& catalog) : call_(call), lease_(catalog.leases().Open()) {}

  void OnRequest(std::shared_ptr<const Message> /*request*/) override {
    auto response = std::make_unique<v1::LeaseResponse>();
    response->set_lease(lease_->name());
    call_.Send(std::move(response));
  }

 private:
  Call& call_;
  const std::shared_ptr<Lease> lease_;
};

}  // namespace

void AddLeaseHandlers(Catalog& catalog, Handlers& handlers) {
  const Method::Route route = RouteTo(catalog.leases().domain());
  handlers["Lease"] = MethodOf<LeaseHandler>(catalog, route);
  handlers["ReadBlock"] = Immediate<v1::ReadBlockRequest, v1::Batches>(
      route, [&catalog](const auto& request, auto& response) {
        const std::shared_ptr<Lease> lease = catalog.leases().Find(request.lease());
        return lease == nullptr ? absl::NotFoundError("the lease has ended")
                                : lease->ReadBlock(request.block(), response);
      });
}

}  // namespace forebay::server
