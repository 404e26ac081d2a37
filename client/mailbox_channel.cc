#include "client/mailbox_channel.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "forebay/v1/service.pb.h"

namespace forebay {

void MailboxChannel::Release() {
  if (busy_.exchange(true)) return;
  Drop(kCallsBeforeAsking);
  busy_ = false;
}

void MailboxChannel::Drop(int calls_before_asking) {
  mailbox_.reset();
  opening_.reset();
  asked_ = false;
  calls_before_asking_ = calls_before_asking;
}

Status MailboxChannel::Call(const std::string& method, const google::protobuf::Message& request,
                            google::protobuf::Message& response, const Wait& wait,
                            const ZeroCopyWriter& zero_copy) {
  FOREBAY_TRY(CheckNotForked());
  const auto* const found = std::find(kMailboxMethods.begin(), kMailboxMethods.end(), method);
  if (found != kMailboxMethods.end() && !busy_.exchange(true)) {
    const absl::Cleanup leave = [this] { busy_ = false; };
    if (HasMailbox()) {
      const auto code = static_cast<int32_t>(found - kMailboxMethods.begin());
      if (auto outcome = CallByMailbox(code, zero_copy.Splice(request), response, wait))
        return *std::move(outcome);
    }
  }
  return grpc_->Call(method, request, response, wait, zero_copy);
}

bool MailboxChannel::HasMailbox() {
  constexpr int kCallsAfterARefusal = 4096;
  if (mailbox_) return true;
  if (opening_ == nullptr) {
    if (--calls_before_asking_ <= 0) opening_ = grpc_->Open("OpenMailbox").value_or(nullptr);
    return false;
  }
  if (opening_->CanWrite() && !std::exchange(asked_, true)) opening_->Write(v1::Empty());
  v1::SharedFile file;
  const ClientStream::Event event = opening_->Poll(file, Clock::now());
  if (event == ClientStream::Event::kOther) return false;
  if (event == ClientStream::Event::kMessage) {
    StatusOr<std::unique_ptr<SharedMemory>> memory = SharedMemory::Map(file);
    if (memory.ok() && (*memory)->bytes() == Mailbox::kBytes) {
      mailbox_.emplace(*std::move(memory), Mailbox::End::kClient);
      return true;
    }
  }
  Drop(kCallsAfterARefusal);
  return false;
}

Status MailboxChannel::ReasonToGiveUp(const Wait& wait, Time deadline) {
  if (wait.interrupted && wait.interrupted()) return absl::CancelledError("interrupted");
  if (Clock::now() >= deadline) return DaemonUnavailable(address_, "it did not answer in time");
  // A daemon that is killed or frozen cannot close the mailbox.
  v1::SharedFile unused;
  if (opening_->Poll(unused, Clock::now() + std::chrono::milliseconds(1)) !=
      ClientStream::Event::kEnded) {
    return OkStatus();
  }
  return absl::IsUnavailable(opening_->status()) ? opening_->status() : Closed();
}

std::optional<Status> MailboxChannel::CallByMailbox(int32_t code,
                                                    const ZeroCopyWriter::Spliced& request,
                                                    google::protobuf::Message& response,
                                                    const Wait& wait) {
  if (request.size() > Mailbox::kMaxRequestBytes) return std::nullopt;
  const Time deadline = DeadlineAfter(Clock::now(), wait.PlusAnswerTime().timeout);
  Status given_up;
  int checks_left = 2;
  // As with gRPC, the call is cancelled, and an answer that beats the cancellation still counts.
  const Mailbox::Patience patience = [&] {
    if (given_up.ok()) given_up = ReasonToGiveUp(wait, deadline);
    if (given_up.ok()) return true;
    opening_.reset();
    return absl::IsCancelled(given_up) && checks_left-- > 0;
  };
  const bool sent = mailbox_->Send(code, request, patience);
  const std::optional<Mailbox::Letter> reply =
      sent ? mailbox_->Receive(INT32_MAX, patience) : std::nullopt;
  const absl::Cleanup drop_if_ended = [&] {
    if (!reply || opening_ == nullptr) Drop(kCallsBeforeAsking);
  };
  if (!reply) {
    mailbox_->Close();
    const bool unseen = !sent || mailbox_->unread();
    if (unseen && !absl::IsCancelled(given_up) && Clock::now() < deadline) return std::nullopt;
    return given_up.ok() ? Closed() : given_up;
  }
  const auto outcome = static_cast<StatusCode>(reply->code);
  if (outcome == StatusCode::kOk) {
    if (response.ParseFromArray(reply->bytes.data(), static_cast<int>(reply->bytes.size())))
      return OkStatus();
    return absl::InternalError("the daemon's answer cannot be parsed");
  }
  if (!given_up.ok()) return given_up;
  return outcome == StatusCode::kUnavailable || outcome == StatusCode::kCancelled
             ? DaemonUnavailable(address_, reply->bytes)
             : Status(outcome, std::string(reply->bytes));
}

Status MailboxChannel::Closed() const {
  return DaemonUnavailable(address_, "it has dropped this client");
}

}  // namespace forebay
