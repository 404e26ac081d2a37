#include "cli/commands.h"
#include "core/net/channel.h"
#include "core/net/secrets.h"
#include "server/rpc/health.pb.h"

namespace forebay::cli {

Status CheckHealth(const HealthFlags& flags) {
  using grpc::health::v1::HealthCheckResponse;
  // The check needs no token, so none is sent, and none can be a reason to fail.
  ConnectionOptions connection = flags.connection;
  connection.token.reset();
  connection.token_file.reset();
  unsetenv(kTokenVariable);
  FOREBAY_ASSIGN(const auto channel, Channel::Connect(flags.server, {flags.timeout}, connection));
  HealthCheckResponse answer;
  FOREBAY_TRY(channel->Call("/grpc.health.v1.Health/Check", grpc::health::v1::HealthCheckRequest(),
                            answer, {flags.timeout}));
  if (answer.status() != HealthCheckResponse::SERVING)
    return absl::UnavailableError("the daemon is stopping");
  fmt::print("serving\n");
  return OkStatus();
}

}  // namespace forebay::cli
