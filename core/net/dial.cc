#include "core/net/dial.h"

#include <grpcpp/generic/generic_stub.h>

#include "core/net/address.h"
#include "core/net/channel.h"
#include "core/net/grpc_support.h"
#include "core/net/pem.h"
#include "core/util/text.h"
#include "forebay/v1/service.pb.h"

namespace forebay {
namespace {

// gRPC reads a target as a URI, where a path's "%", "?" and "#" would mean something.
StatusOr<std::string> TargetOf(const std::string& address) {
  const std::optional<std::string> path = SocketPathOf(address);
  if (!path) {
    if (address.find(':') != std::string::npos) return address;
    return Invalid("the daemon's address {} is not HOST:PORT or unix:PATH", Quote(address));
  }
  FOREBAY_TRY(CheckSocketPath(*path));
  std::string target = "unix:";
  for (const unsigned char byte : *path) {
    target += std::isalnum(byte) != 0 && byte < 0x80 ? std::string(1, static_cast<char>(byte))
                                                     : fmt::format("%{:02X}", byte);
  }
  return target;
}

StatusOr<std::shared_ptr<grpc::ChannelCredentials>> CredentialsOf(
    const ConnectionOptions& options) {
  if (!options.uses_tls()) return grpc::InsecureChannelCredentials();
  grpc::SslCredentialsOptions ssl;
  if (options.tls_ca) {
    FOREBAY_ASSIGN(ssl.pem_root_certs, ReadCertificates("tls_ca", *options.tls_ca));
  }
  if (options.tls_cert && options.tls_key) {
    FOREBAY_ASSIGN(const KeyPair own, ReadKeyPair(*options.tls_cert, *options.tls_key));
    ssl.pem_cert_chain = own.chain;
    ssl.pem_private_key = own.key;
  }
  return grpc::SslCredentials(ssl);
}

grpc::ChannelArguments ArgumentsOf(const ConnectionOptions& options) {
  grpc::ChannelArguments arguments;
  for (const auto& [key, value] : kTransportArguments) arguments.SetInt(key, value);
  for (const auto& [key, value] : KeepaliveArguments(options.keepalive_timeout))
    arguments.SetInt(key, value);
  arguments.SetMaxReceiveMessageSize(-1);
  // A proxy named in the environment would capture loopback traffic too.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // The retry layer would keep a copy of every message in flight.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  if (options.tls_server_name) arguments.SetSslTargetNameOverride(*options.tls_server_name);
  return arguments;
}

// Why the last attempt to connect failed, if it did. gRPC tells that only to a call, which a
// channel in this state fails at once.
std::string LastFailureOf(const std::shared_ptr<grpc::Channel>& channel) {
  if (channel->GetState(false) != GRPC_CHANNEL_TRANSIENT_FAILURE) return "";
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  context.set_deadline(ToGrpcDeadline(Clock::now() + std::chrono::milliseconds(100)));
  grpc::ByteBuffer answer;
  grpc::Status status;
  const auto call = grpc::GenericStub(channel).PrepareUnaryCall(
      &context, "/grpc.health.v1.Health/Check", Serialize(v1::Empty()), &queue);
  call->StartCall();
  call->Finish(&answer, &status, &status);
  Drain(queue);
  return status.error_code() == grpc::UNAVAILABLE ? status.error_message() : "";
}

bool Mentions(const std::string& failure, std::initializer_list<std::string_view> phrases) {
  return std::any_of(phrases.begin(), phrases.end(), [&](std::string_view phrase) {
    return failure.find(phrase) != std::string::npos;
  });
}

// Trying again does not mend these.
bool IsTlsFailure(const std::string& failure) {
  return Mentions(failure, {"Ssl handshake failed", "Tls handshake failed", "Peer name"});
}

std::string Explain(const std::string& failure, const ConnectionOptions& options,
                    const Wait& wait) {
  const std::string detail = failure.empty() ? "" : fmt::format(" ({})", Printable(failure));
  if (Mentions(failure, {"Peer name"})) {
    return "its TLS certificate is for another name; give that one as tls_server_name" + detail;
  }
  if (IsTlsFailure(failure)) {
    return "the TLS handshake failed; check that the daemon has tls_cert, and that tls_ca holds "
           "the authority that signed it" +
           detail;
  }
  if (Mentions(failure, {"Socket closed", "reset by peer", "Broken pipe", "Handshake read failed",
                         "TSI_", "Secure read failed", "http1.x"})) {
    return (options.uses_tls()
                ? "it hung up during the TLS handshake; check that the daemon has tls_cert and, if "
                  "it has tls_client_ca, give a tls_cert and tls_key that it trusts"
                : "it hung up without an answer; if the daemon uses TLS, give tls or tls_ca") +
           detail;
  }
  return fmt::format("no answer within {} s; is `forebay serve` running there?{}",
                     wait.timeout.value_or(0), Mentions(failure, {"refused"}) ? "" : detail);
}

}  // namespace

Status DaemonUnavailable(const std::string& address, std::string_view why) {
  return Error(StatusCode::kUnavailable, "the daemon at {} is unavailable: {}", Printable(address),
               why);
}

Status TlsFailureOf(const std::shared_ptr<grpc::Channel>& channel, const std::string& address) {
  const std::string failure = LastFailureOf(channel);
  return IsTlsFailure(failure) ? DaemonUnavailable(address, Explain(failure, {}, {})) : OkStatus();
}

StatusOr<std::shared_ptr<grpc::Channel>> Dial(const std::string& address,
                                              const ConnectionOptions& options, const Wait& wait) {
  FOREBAY_ASSIGN(const std::string target, TargetOf(address));
  FOREBAY_ASSIGN(const auto credentials, CredentialsOf(options));
  SpeedUpGrpcLocks();
  auto channel = grpc::CreateCustomChannel(target, credentials, ArgumentsOf(options));
  bool connected = false;
  std::string failure;
  const Status waited = wait.Until("the daemon", [&](Time until) {
    const Time look_at = std::min(until, Clock::now() + std::chrono::milliseconds(250));
    connected = channel->WaitForConnected(ToGrpcDeadline(look_at));
    if (connected) return true;
    if (std::string last = LastFailureOf(channel); !last.empty()) failure = std::move(last);
    return IsTlsFailure(failure);
  });
  if (connected) return channel;
  if (absl::IsCancelled(waited)) return waited;
  Status unavailable = DaemonUnavailable(address, Explain(failure, options, wait));
  if (!IsTlsFailure(failure) && !Mentions(failure, {"refused", "No such file"})) {
    unavailable.SetPayload(kNoAnswer, {});
  }
  return unavailable;
}

}  // namespace forebay
