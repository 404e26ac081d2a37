#include "server/rpc/front_door.h"

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/server_builder_option.h>
#include <unistd.h>

namespace forebay::server {
namespace {

// gRPC's reflection service adds itself to every server, and would answer without a token.
class WithoutStockReflection final : public grpc::ServerBuilderOption {
 public:
  void UpdateArguments(grpc::ChannelArguments* /*arguments*/) override {}
  void UpdatePlugins(std::vector<std::unique_ptr<grpc::ServerBuilderPlugin>>* plugins) override {
    std::erase_if(*plugins, [](const auto& plugin) {
      return plugin->name().find("reflection") != std::string::npos;
    });
  }
};

// Deletes itself.
class Refusal final : public grpc::ServerGenericBidiReactor {
 public:
  explicit Refusal(const Status& why) {
    Finish({static_cast<grpc::StatusCode>(why.code()), MessageOf(why)});
  }
  void OnDone() override { delete this; }
};

}  // namespace

// Runs on gRPC's own threads.
class FrontDoor::Refusals final : public grpc::CallbackGenericService {
 public:
  Refusals(const Access& access, int limit) : access_(access), limit_(limit) {}

  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    // The limit is told to anyone with a token of either kind.
    const Status admitted = access_.Admit(*context, "");
    return new Refusal(absl::IsUnauthenticated(admitted)
                           ? admitted
                           : Error(StatusCode::kResourceExhausted,
                                   "this is the daemon's connection {}, and max_connections is {}; "
                                   "close another or raise the limit",
                                   int64_t{limit_} + 1, limit_));
  }

 private:
  const Access& access_;
  const int limit_;
};

FrontDoor::FrontDoor(const v1::ServerOptions& options, const Access& access)
    : options_(options),
      access_(access),
      refusals_(std::make_unique<Refusals>(access, options.max_connections())) {}

FrontDoor::~FrontDoor() { Close(); }

Acceptor::Receiver FrontDoor::Prepare(grpc::ServerBuilder& builder) const {
  // A client with no call in progress looks at its socket only every five seconds, and would miss
  // the pings of a shorter timeout.
  constexpr double kLeastTimeoutForIdlePings = 15;
  // gRPC has the whole of a request in memory before it checks the size. So the transport's check,
  // which words it better, costs no more, and gRPC's is left to stop what unpacks to far more.
  constexpr int64_t kSlackBytes = 16 << 20;

  builder.SetOption(std::make_unique<WithoutStockReflection>());
  for (const auto& [key, value] : kTransportArguments) builder.AddChannelArgument(key, value);
  for (const auto& [key, value] : KeepaliveArguments(options_.keepalive_timeout()))
    builder.AddChannelArgument(key, value);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS,
                             options_.keepalive_timeout() >= kLeastTimeoutForIdlePings ? 1 : 0);
  // Clients ping at most once a second.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 100);
  // A connection that says nothing holds a place until then.
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS,
                             ToGrpcMilliseconds(std::min(options_.keepalive_timeout(), 20.0)));
  builder.SetMaxReceiveMessageSize(
      static_cast<int>(std::min<int64_t>(options_.max_message_size() + kSlackBytes, INT32_MAX)));

  using grpc::experimental::ExternalConnectionAcceptor;
  const std::shared_ptr<ExternalConnectionAcceptor> inlet =
      builder.experimental().AddExternalConnectionAcceptor(
          grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
          access_.credentials());
  return [this, inlet](int socket) {
    ExternalConnectionAcceptor::NewConnectionParameters connection;
    // Newer releases of gRPC drop a connection that comes without it.
    connection.listener_fd = listening_socket_;
    connection.fd = socket;
    inlet->HandleNewConnection(&connection);
  };
}

Status FrontDoor::Open(grpc::ServerBuilder& builder, std::unique_ptr<grpc::Server>& server) {
  FOREBAY_ASSIGN(std::unique_ptr<Listener> listener, Listener::Open(options_.listen()));
  address_ = listener->address();
  listening_socket_ = listener->socket();
  SpeedUpGrpcLocks();
  Acceptor::Options accepting = {options_.max_connections(),
                                 FromSeconds(options_.keepalive_timeout())};
  accepting.serve = Prepare(builder);
  accepting.refuse = [this](int socket) { Refuse(socket); };
  server = builder.BuildAndStart();
  if (server == nullptr) return absl::InternalError("gRPC's server did not start");
  FOREBAY_ASSIGN(acceptor_, Acceptor::Start(std::move(listener), std::move(accepting)));
  return OkStatus();
}

// Not started before it is needed, since its threads slow every call down: see Health.
void FrontDoor::Refuse(int socket) {
  if (refusing_server_ == nullptr) {
    grpc::ServerBuilder builder;
    builder.RegisterCallbackGenericService(refusals_.get());
    refuse_ = Prepare(builder);
    grpc::EnableDefaultHealthCheckService(true);
    refusing_server_ = builder.BuildAndStart();
    grpc::EnableDefaultHealthCheckService(false);
    if (refusing_server_ == nullptr) return static_cast<void>(close(socket));
    // A full daemon is still healthy.
    refusing_server_->GetHealthCheckService()->SetServingStatus("forebay.v1.Forebay", true);
  }
  refuse_(socket);
}

void FrontDoor::Close() {
  if (acceptor_ != nullptr) acceptor_->Stop();
  if (refusing_server_ != nullptr) refusing_server_->Shutdown(ToGrpcDeadline(Clock::now()));
}

void FrontDoor::Describe(v1::ConnectionStatus& status) const {
  status.set_open(acceptor_->open());
  status.set_refused(acceptor_->refused());
}

}  // namespace forebay::server
