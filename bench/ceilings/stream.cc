#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "bench/ceilings/ceilings.h"
#include "core/net/grpc_support.h"
#include "forebay/v1/batch.pb.h"

namespace forebay {
namespace {

constexpr size_t kMessageBytes = 1 << 20;

bool Succeeds(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  bool ok = false;
  return queue.Next(&tag, &ok) && ok;
}

// Tells its port, and sends one message again and again until the client goes.
[[noreturn]] void SendForEver(int tell) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  grpc::AsyncGenericService service;
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  for (const auto& [name, value] : kTransportArguments) builder.AddChannelArgument(name, value);
  builder.RegisterAsyncGenericService(&service);
  const auto queue = builder.AddCompletionQueue();
  const auto server = builder.BuildAndStart();
  grpc::GenericServerContext context;
  grpc::GenericServerAsyncReaderWriter stream(&context);
  if (server == nullptr || write(tell, &port, sizeof port) != sizeof port) _exit(1);
  service.RequestCall(&context, &stream, queue.get(), queue.get(), &stream);
  v1::Tensor message;
  message.mutable_data()->assign(kMessageBytes, 'x');
  while (Succeeds(*queue)) stream.Write(Serialize(message), &stream);
  _exit(0);
}

StatusOr<double> Receive(int port, double seconds) {
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : kTransportArguments) arguments.SetInt(name, value);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  grpc::GenericStub stub(grpc::CreateCustomChannel(fmt::format("127.0.0.1:{}", port),
                                                   grpc::InsecureChannelCredentials(), arguments));
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  const auto stream = stub.PrepareCall(&context, "/bare/Stream", &queue);
  stream->StartCall(&queue);
  bool whole = Succeeds(queue);
  v1::Tensor message;
  const auto rate_over = [&](double duration) {
    const Time start = Clock::now();
    double bytes = 0;
    for (grpc::ByteBuffer buffer; whole && Clock::now() < start + FromSeconds(duration);) {
      stream->Read(&buffer, &queue);
      whole = Succeeds(queue) && Parse(buffer, message) && message.data().size() == kMessageBytes;
      bytes += kMessageBytes;
    }
    return bytes / ToSeconds(Clock::now() - start);
  };
  rate_over(seconds / 4);
  const double rate = rate_over(seconds);
  context.TryCancel();
  Drain(queue);
  if (!whole) return absl::DataLossError("a message did not arrive whole");
  return rate;
}

}  // namespace

StatusOr<double> BareStream(double seconds) {
  SpeedUpGrpcLocks();
  std::array<int, 2> ends;
  const pid_t sender = pipe(ends.data()) == 0 ? fork() : -1;
  if (sender < 0) return absl::ResourceExhaustedError("cannot start the sender");
  if (sender == 0) SendForEver(ends[1]);
  close(ends[1]);
  int port = 0;
  StatusOr<double> rate = read(ends[0], &port, sizeof port) == sizeof port
                              ? Receive(port, seconds)
                              : absl::UnavailableError("the sender could not listen");
  close(ends[0]);
  kill(sender, SIGKILL);
  waitpid(sender, nullptr, 0);
  return rate;
}

}  // namespace forebay
