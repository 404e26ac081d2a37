#include "client/rank_batches.h"

#include <atomic>

#include "client/calls.h"
#include "client/receiver.h"
#include "client/turn.h"
#include "core/util/random.h"

namespace forebay {

class RankBatches::State {
 public:
  State(std::shared_ptr<Receiver> receiver, std::unique_ptr<ClientStream> membership,
        const v1::JoinRanksRequest& joined, Device device)
      : receiver_(std::move(receiver)), device_(device), membership_(std::move(membership)) {
    request_.set_collector(joined.collector());
    request_.set_reader(joined.reader());
    request_.set_as_rank(true);
  }
  ~State() { Close(); }

  StatusOr<std::optional<Batch>> Next(const Wait& whole) {
    return turn_.Take(whole, [this](const Wait& wait) -> StatusOr<std::optional<Batch>> {
      if (closed_) return std::optional<Batch>();
      v1::NextBatchRequest request = request_;
      StatusOr<std::optional<Batch>> batch = receiver_->NextBatch(request, {device_}, wait);
      if (!batch.ok() && closed_) return std::optional<Batch>();
      if (batch.ok() && batch->has_value()) request_.set_received(request_.received() + 1);
      return batch;
    });
  }

  // It waits a moment for the daemon, so that the rank can be taken again at once.
  void Close() {
    if (closed_.exchange(true)) return;
    v1::Empty unused;
    const Time deadline = Clock::now() + std::chrono::seconds(1);
    for (bool said = false; Clock::now() < deadline;) {
      if (membership_->CanWrite() && !std::exchange(said, true))
        membership_->Write(v1::JoinRanksRequest());
      if (membership_->Poll(unused, deadline) == ClientStream::Event::kEnded) break;
    }
    membership_.reset();
  }

 private:
  const std::shared_ptr<Receiver> receiver_;
  const Device device_;
  // Only the caller that sets closed_ uses it.
  std::unique_ptr<ClientStream> membership_;
  std::atomic<bool> closed_ = false;
  // It guards the request.
  Turn turn_;
  v1::NextBatchRequest request_;
};

StatusOr<RankBatches> RankBatches::Join(Channel& channel, std::shared_ptr<Receiver> receiver,
                                        const std::string& collector, const v1::Rank& rank,
                                        Device device, const Wait& wait) {
  v1::JoinRanksRequest request;
  request.set_collector(collector);
  request.set_reader(UniqueToken());
  *request.mutable_rank() = rank;
  v1::Empty joined;
  FOREBAY_ASSIGN(std::unique_ptr<ClientStream> membership,
                 Persist(channel, wait, [&](const Wait& rest) {
                   return OpenAndAsk(channel, "JoinRanks", request, joined, rest);
                 }));
  RankBatches batches;
  batches.state_ = MakeForkSafe<State>(std::move(receiver), std::move(membership), request, device);
  return batches;
}

StatusOr<std::optional<Batch>> RankBatches::Next(const Wait& wait) const {
  FOREBAY_TRY(CheckNotForked());
  return state_->Next(wait);
}

void RankBatches::Close() const {
  if (CheckNotForked().ok()) state_->Close();
}

}  // namespace forebay
