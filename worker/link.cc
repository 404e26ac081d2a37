#include "worker/link.h"

#include "absl/cleanup/cleanup.h"

namespace forebay {
namespace {

// How long a closing worker waits for the daemon to take its last steps and its goodbye.
constexpr Duration kGoodbyeWait = std::chrono::seconds(2);

}  // namespace

Status RunLink(ClientStream& stream, const v1::Hello& hello, Exchange& exchange) {
  exchange.SetWakeLink([&stream] { stream.Wake(); });
  const absl::Cleanup close = [&exchange] {
    exchange.SetWakeLink(nullptr);
    exchange.Close("");
  };
  std::optional<v1::WorkRequest> outgoing(std::in_place);
  *outgoing->mutable_hello() = hello;
  Time give_up = kNever;
  for (v1::WorkResponse incoming; Clock::now() < give_up;) {
    if (give_up == kNever && exchange.failure()) give_up = Clock::now() + kGoodbyeWait;
    Time ask_again = kNever;
    if (stream.CanWrite()) {
      if (!outgoing) outgoing = exchange.TakeMessage(Clock::now(), ask_again);
      if (outgoing) stream.Write(*outgoing);
      outgoing.reset();
    }
    const ClientStream::Event event = stream.Poll(incoming, std::min(ask_again, give_up));
    if (event == ClientStream::Event::kEnded) return stream.status();
    if (event != ClientStream::Event::kMessage) continue;
    if (incoming.has_welcome()) exchange.OnWelcome(incoming.welcome());
    if (incoming.has_orders()) {
      FOREBAY_TRY(exchange.OnOrders(std::shared_ptr<const v1::Orders>(incoming.release_orders()),
                                    Clock::now()));
    }
  }
  return absl::UnavailableError("the daemon did not answer this worker's goodbye");
}

}  // namespace forebay
