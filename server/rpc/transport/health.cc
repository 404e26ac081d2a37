#include "server/rpc/transport/health.h"

#include "server/rpc/health.pb.h"

namespace forebay::server {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

void SendHealth(Call& call, HealthCheckResponse::ServingStatus status) {
  auto response = std::make_unique<HealthCheckResponse>();
  response->set_status(status);
  call.Send(std::move(response));
}

}  // namespace

class Health::Asker final : public Handler {
 public:
  Asker(Health& health, Call& call, bool watches)
      : health_(health), call_(call), watches_(watches) {}
  ~Asker() override { health_.watchers_.erase(&call_); }

  void OnRequest(std::shared_ptr<const Message> request) override {
    const std::string& service = static_cast<const HealthCheckRequest&>(*request).service();
    if (!service.empty() && service != "forebay.v1.Forebay") {
      return watches_ ? SendHealth(call_, HealthCheckResponse::SERVICE_UNKNOWN)
                      : call_.Finish(absl::NotFoundError("the daemon has no such service"));
    }
    SendHealth(call_,
               health_.serving_ ? HealthCheckResponse::SERVING : HealthCheckResponse::NOT_SERVING);
    if (!watches_) return call_.Finish(OkStatus());
    health_.watchers_.insert(&call_);
  }

 private:
  Health& health_;
  Call& call_;
  const bool watches_;
};

const google::protobuf::ServiceDescriptor& Health::Service() {
  return *HealthCheckRequest::descriptor()->file()->service(0);
}

std::unique_ptr<Handler> Health::MakeHandler(Call& call,
                                             const google::protobuf::MethodDescriptor& method) {
  return std::make_unique<Asker>(*this, call, method.server_streaming());
}

void Health::StopServing() {
  serving_ = false;
  for (Call* const call : watchers_) SendHealth(*call, HealthCheckResponse::NOT_SERVING);
}

}  // namespace forebay::server
