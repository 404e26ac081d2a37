#include "worker/link.h"

#include <cmath>

#include "absl/cleanup/cleanup.h"
#include "core/net/outage.h"
#include "core/util/log.h"
#include "worker/backlog.h"
#include "worker/gpu_sender.h"

namespace forebay {
namespace {

// How long a closing worker waits for the daemon to take its last steps and its goodbye.
constexpr Duration kGoodbyeWait = std::chrono::seconds(2);

class DaemonLink {
 public:
  DaemonLink(Channel& channel, v1::Hello hello, StepOutbox& outbox)
      : channel_(channel),
        reconnects_(channel.reconnect_timeout() > 0),
        hello_(std::move(hello)),
        outbox_(outbox) {}

  Status Run() {
    for (Outage outage(channel_);;) {
      Status ended = RunStream();
      if (ended.ok() || GivenUp()) return ended;
      outbox_.OnConnectionLost();
      if (reconnects_ && welcomed_ && absl::IsUnavailable(ended)) {
        LogWarning(
            fmt::format("worker {}: {}; reconnecting", hello_.rejoin().index(), MessageOf(ended)));
      }
      Status outlasted = outage.Outlast(ended, {.interrupted = [this] { return GivenUp(); }});
      if (!outlasted.ok()) return absl::IsCancelled(outlasted) ? ended : outlasted;
    }
  }

 private:
  bool GivenUp() {
    if (give_up_ == kNever && outbox_.failure()) give_up_ = Clock::now() + kGoodbyeWait;
    return Clock::now() >= give_up_;
  }

  Status RunStream() {
    welcomed_ = said_hello_ = false;
    gpu_sender_ = {};
    FOREBAY_ASSIGN(const std::unique_ptr<ClientStream> stream, channel_.Open("Work"));
    outbox_.SetWakeLink([&stream] { stream->Wake(); });
    const absl::Cleanup forget = [this] { outbox_.SetWakeLink(nullptr); };
    for (v1::WorkResponse incoming; !GivenUp();) {
      const Time ask_again = stream->CanWrite() ? WriteNext(*stream) : kNever;
      const ClientStream::Event event = stream->Poll(incoming, std::min(ask_again, give_up_));
      if (event == ClientStream::Event::kEnded) return stream->status();
      if (event != ClientStream::Event::kMessage) continue;
      if (incoming.has_welcome()) FOREBAY_TRY(OnWelcome(incoming.welcome()));
      if (incoming.has_orders())
        FOREBAY_TRY(OnOrders(std::shared_ptr<const v1::Orders>(incoming.release_orders())));
    }
    return absl::UnavailableError("the daemon did not answer this worker's goodbye");
  }

  // Returns when to look again.
  Time WriteNext(ClientStream& stream) {
    Time ask_again = kNever;
    if (!std::exchange(said_hello_, true)) {
      if (reconnects_) hello_.set_attempt(Clock::now().time_since_epoch().count());
      v1::WorkRequest message;
      *message.mutable_hello() = hello_;
      stream.Write(message);
    } else if (!welcomed_) {
      // The Welcome says what is to be sent.
    } else if (const v1::WorkRequest* const again = backlog_.NextToResend()) {
      Write(stream, *again);
    } else if (std::optional<v1::WorkRequest> message =
                   outbox_.TakeMessage(Clock::now(), ask_again, &gpu_sender_)) {
      Write(stream, *message);
      if (reconnects_) backlog_.Add(*std::move(message));
    }
    return ask_again;
  }

  void Write(ClientStream& stream, const v1::WorkRequest& message) {
    if (message.has_ready()) gpu_sender_.SetBlockBytes(message.ready().gpu_bytes());
    stream.Write(message);
  }

  Status OnWelcome(const v1::Welcome& welcome) {
    v1::Rejoin& rejoin = *hello_.mutable_rejoin();
    if (rejoin.session().empty() || rejoin.session() != welcome.session()) {
      backlog_.Restart();
      outbox_.OnWelcome(welcome);
    } else if (!backlog_.Rewind(welcome.steps_received())) {
      // As from a state directory that was copied back, or for steps that were on a GPU. The next
      // Hello asks for a new session.
      rejoin.clear_session();
      return absl::UnavailableError("the daemon lacks steps that cannot be sent again");
    }
    rejoin.set_session(welcome.session());
    rejoin.set_index(welcome.index());
    welcomed_ = true;
    return OkStatus();
  }

  Status OnOrders(const std::shared_ptr<const v1::Orders>& orders) {
    backlog_.Confirm(orders->steps_received());
    if (orders->has_gpu_block()) gpu_sender_.OnOffer(orders->gpu_block());
    if (orders->has_weights())
      hello_.mutable_rejoin()->set_policy_version(orders->weights().version());
    if (orders->weights().has_tensors()) hello_.mutable_rejoin()->set_has_tensors(true);
    return outbox_.OnOrders(orders, Clock::now());
  }

  Channel& channel_;
  const bool reconnects_;
  v1::Hello hello_;
  StepOutbox& outbox_;
  Backlog backlog_;
  Time give_up_ = kNever;
  // These are of the stream that is open.
  GpuSender gpu_sender_;
  bool said_hello_ = false;
  bool welcomed_ = false;
};

}  // namespace

StatusOr<std::shared_ptr<Channel>> ConnectThroughOutage(const std::string& server, Wait wait,
                                                        const ConnectionOptions& options) {
  wait.timeout = std::max({wait.timeout.value_or(HUGE_VAL), options.reconnect_timeout, 1.0});
  const Time silent_for_too_long = DeadlineAfter(Clock::now(), options.keepalive_timeout);
  for (;;) {
    auto channel = Channel::Connect(server, wait, options);
    if (!channel.status().GetPayload(kNoAnswer) || Clock::now() >= silent_for_too_long) {
      return channel;
    }
  }
}

Status RunLink(Channel& channel, v1::Hello hello, StepOutbox& outbox) {
  const absl::Cleanup close = [&outbox] { outbox.Close(""); };
  return DaemonLink(channel, std::move(hello), outbox).Run();
}

}  // namespace forebay
