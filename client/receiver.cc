#include "client/receiver.h"

#include "client/calls.h"
#include "core/util/text.h"
#include "core/wire/codec.h"

namespace forebay {
namespace {

const v1::Batch* BatchIn(const v1::Batch& response) { return &response; }
const v1::Batch* BatchIn(const v1::NextBatchResponse& response) {
  return response.has_batch() ? &response.batch() : nullptr;
}

StatusOr<Batch> UnpackData(const v1::Batch& message, Destination to,
                           const AlignedParser& parser = {}) {
  if (!to.device.is_cuda()) return parser.Decode(message, to.device);
  FOREBAY_ASSIGN(const Batch view, parser.View(message));
  return CopyReceived(view, to.device, to.non_blocking);
}

StatusOr<BlockLayout> LayoutOf(const v1::Batch& message) {
  Shape shape(message.shape().begin(), message.shape().end());
  FOREBAY_ASSIGN(const int64_t rows, CountElements(shape));
  FOREBAY_ASSIGN(SchemaPtr schema, DecodeSchema(message.columns(), shape));
  FOREBAY_TRY(CheckFitsMessage(rows, schema->row_bytes()));
  return BlockLayout(std::move(schema), std::move(shape));
}

}  // namespace

Status CheckSharing(TransportChoice choice, const v1::SharingStatus& daemon) {
  if (choice == TransportChoice::kGrpc) return absl::FailedPreconditionError("gRPC was asked for");
  if (daemon.has_probe()) return MapRingMemory(daemon.probe()).status();
  return absl::FailedPreconditionError(daemon.reason().empty() ? "the daemon shares no memory"
                                                               : Printable(daemon.reason()));
}

Receiver::Receiver(std::shared_ptr<Channel> channel, TransportChoice choice, Status unshared)
    : channel_(std::move(channel)),
      choice_(choice),
      unshared_(std::move(unshared)),
      status_{unshared_.ok() ? Transport::kSharedMemory : Transport::kGrpc, MessageOf(unshared_)} {}

TransportStatus Receiver::status() const {
  MutexLock lock(mutex_);
  return status_;
}

StatusOr<Batch> Receiver::Sample(v1::SampleRequest& request, Destination to, const Wait& wait) {
  if (request.hold_seconds() > 0) return SampleWithHold(request, to, wait);
  FOREBAY_ASSIGN(std::optional<Batch> batch, Fetch<v1::Batch>("Sample", request, to, wait));
  return std::move(batch).value();
}

StatusOr<Batch> Receiver::SampleWithHold(v1::SampleRequest& request, Destination to,
                                         const Wait& whole) {
  FOREBAY_TRY(CheckNotForked());
  const Time deadline = DeadlineAfter(Clock::now(), whole.timeout);
  bool interrupted = false;
  const Wait wait = Latched(whole, interrupted);
  FOREBAY_ASSIGN(std::optional<Batch> ours,
                 confirmer_.TakeKept(request, to.device, to.non_blocking, wait));
  while (!ours) {
    StatusOr<std::optional<Batch>> batch =
        Persist(*channel_, wait.Within(deadline), [&](const Wait& rest) {
          const HeldId id(request);
          return FetchOnce<v1::Batch>("Sample", request, to, rest);
        });
    // The daemon sends these two in place of a sample.
    if (absl::IsDeadlineExceeded(batch.status()) || absl::IsOutOfRange(batch.status()))
      return batch.status();
    // The answer can beat the cancellation.
    if (interrupted) batch = absl::CancelledError("interrupted");
    if (!batch.ok()) {
      const bool busy = absl::IsUnavailable(batch.status()) && Clock::now() >= deadline &&
                        channel_->AwaitConnected(Clock::now());
      GiveBackHold(*channel_, request.table(), request.id());
      if (!busy) return batch.status();
      return Error(StatusCode::kDeadlineExceeded,
                   "table {}: timed out waiting for the sample to arrive; its frames are still in "
                   "the table",
                   Quote(request.table()));
    }
    FOREBAY_ASSIGN(ours, confirmer_.Confirm(request, request.id(), std::move(*batch).value(),
                                            to.non_blocking, wait.Within(deadline)));
    // If the table took the frames back, the sample may have been slow to come.
    request.set_hold_seconds(std::min(2 * request.hold_seconds(), 100 * kHoldSeconds));
  }
  return *std::move(ours);
}

Removals& Receiver::RemovalsFrom(const std::string& table) {
  MutexLock lock(mutex_);
  return removals_[table];
}

StatusOr<std::optional<Batch>> Receiver::NextBatch(v1::NextBatchRequest& request, Destination to,
                                                   const Wait& wait) {
  return Fetch<v1::NextBatchResponse>("NextBatch", request, to, wait);
}

StatusOr<Batch> Receiver::GetFrames(v1::GetFramesRequest& request, Destination to,
                                    const Wait& wait) {
  // A scan sends the same request many times.
  request.clear_timeout();
  FOREBAY_ASSIGN(std::optional<Batch> batch, Fetch<v1::Batch>("GetFrames", request, to, wait));
  return std::move(batch).value();
}

template <typename Response, typename Request>
StatusOr<std::optional<Batch>> Receiver::Fetch(const char* method, Request& request, Destination to,
                                               const Wait& wait) {
  FOREBAY_TRY(CheckNotForked());
  const HeldId id(request);
  return Persist(*channel_, wait,
                 [&](const Wait& rest) { return FetchOnce<Response>(method, request, to, rest); });
}

template <typename Response, typename Request>
StatusOr<std::optional<Batch>> Receiver::FetchOnce(const char* method, Request& request,
                                                   Destination to, const Wait& wait) {
  FOREBAY_ASSIGN(const std::shared_ptr<ClientLease> lease, CommonLease(wait));
  if (lease != nullptr) *request.mutable_sharing() = SharingFor(*lease, to.device);
  const StatusOr<Response> response = AskOnce<Response>(*channel_, method, request, wait);
  const v1::Batch* const message = response.ok() ? BatchIn(*response) : nullptr;
  if (response.ok() && message == nullptr) return std::optional<Batch>();
  StatusOr<std::vector<Batch>> batches =
      response.ok() ? Unpack(*message, lease.get(), to, wait) : response.status();
  // The answer to a call that was given up on may have a block, which nobody would give back.
  if (absl::IsCancelled(batches.status()) || absl::IsUnavailable(batches.status()) ||
      (message != nullptr && message->sharing().lease_ended())) {
    DropCommonLease(lease);
  }
  FOREBAY_TRY(batches.status());
  return std::optional(std::move(batches->front()));
}

StatusOr<std::shared_ptr<ClientLease>> Receiver::NewLease(const Wait& wait) {
  if (!unshared_.ok()) return nullptr;
  RetryCudaIpcIfDue();
  return ClientLease::Open(*channel_, wait);
}

StatusOr<std::shared_ptr<ClientLease>> Receiver::CommonLease(const Wait& wait) {
  RetryCudaIpcIfDue();
  {
    MutexLock lock(mutex_);
    if (common_lease_ != nullptr) return common_lease_;
  }
  FOREBAY_ASSIGN(const std::shared_ptr<ClientLease> lease, NewLease(wait));
  MutexLock lock(mutex_);
  if (common_lease_ == nullptr) common_lease_ = lease;
  return common_lease_;
}

void Receiver::EndCommonLease() {
  // Destroyed after the lock is free.
  std::shared_ptr<ClientLease> ended;
  MutexLock lock(mutex_);
  ended.swap(common_lease_);
}

void Receiver::DropCommonLease(const std::shared_ptr<ClientLease>& lease) {
  MutexLock lock(mutex_);
  if (common_lease_ == lease) common_lease_ = nullptr;
}

v1::Sharing Receiver::SharingFor(const ClientLease& lease, Device device) const {
  v1::Sharing sharing;
  sharing.set_lease(lease.name());
  sharing.set_required(choice_ == TransportChoice::kShared);
  MutexLock lock(mutex_);
  if (no_ipc_.ok()) sharing.set_gpu(device.Uuid());
  return sharing;
}

StatusOr<std::vector<Batch>> Receiver::Unpack(const v1::Batch& message, ClientLease* lease,
                                              Destination to, const Wait& wait,
                                              const AlignedParser& parser) {
  const v1::SharingResult& result = message.sharing();
  if (lease == nullptr || !result.has_block()) {
    FOREBAY_ASSIGN(Batch batch, UnpackData(message, to, parser));
    Count(Transport::kGrpc, 1, lease == nullptr ? MessageOf(unshared_) : result.reason());
    return std::vector{std::move(batch)};
  }
  const StatusOr<std::shared_ptr<MappedRing>> ring = lease->Ring(result.block().ring(), to.device);
  if (!ring.ok()) return ReadUnmapped(result.block(), *lease, ring.status(), to, wait);
  FOREBAY_ASSIGN(const BlockLayout layout, LayoutOf(message));
  FOREBAY_ASSIGN(MappedRing::Taken taken,
                 (*ring)->Take(result.block(), layout, to.device, to.non_blocking, wait));
  std::string reason = result.reason();
  if (to.device.is_cuda() && !(*ring)->on_gpu()) {
    MutexLock lock(mutex_);
    if (!no_ipc_.ok()) reason = MessageOf(no_ipc_);
  }
  Count((*ring)->on_gpu() ? Transport::kCudaIpc : Transport::kSharedMemory, taken.batches.size(),
        reason, taken.copied);
  return std::move(taken.batches);
}

// Even where the transport was to be "shared", since the batches have been drawn. If it
// was a host ring, the daemon then refuses that client's next call.
StatusOr<std::vector<Batch>> Receiver::ReadUnmapped(const v1::SharedBlock& block,
                                                    const ClientLease& lease, const Status& why,
                                                    Destination to, const Wait& wait) {
  v1::ReadBlockRequest request;
  request.set_lease(lease.name());
  *request.mutable_block() = block;
  const StatusOr<v1::Batches> response =
      AskOnce<v1::Batches>(*channel_, "ReadBlock", request, {.interrupted = wait.interrupted});
  if (absl::IsNotFound(response.status()))
    return absl::UnavailableError("the daemon dropped this client with a batch unread");
  FOREBAY_TRY(response.status());
  if (response->batches().empty()) return absl::InternalError("the daemon's block has no batch");
  std::vector<Batch> batches;
  for (const v1::Batch& message : response->batches()) {
    FOREBAY_ASSIGN(batches.emplace_back(), UnpackData(message, to));
  }
  Count(Transport::kGrpc, batches.size(), MessageOf(why));
  if (!block.keys().empty()) GiveUpCudaIpc(why);
  return batches;
}

bool Receiver::MayUseCudaIpc() const {
  MutexLock lock(mutex_);
  return unshared_.ok() && (no_ipc_.ok() || Clock::now() >= retry_ipc_at_);
}

void Receiver::GiveUpCudaIpc(const Status& why) {
  MutexLock lock(mutex_);
  no_ipc_ = why;
  // A full card, or a want of descriptors, may pass.
  retry_ipc_at_ = absl::IsResourceExhausted(why) ? Clock::now() + std::chrono::seconds(3) : kNever;
}

void Receiver::RetryCudaIpcIfDue() {
  {
    MutexLock lock(mutex_);
    if (no_ipc_.ok() || Clock::now() < retry_ipc_at_) return;
    no_ipc_ = OkStatus();
  }
  // The daemon gives no further block on a GPU to a lease that could not open one.
  EndCommonLease();
}

void Receiver::Count(Transport transport, size_t batches, const std::string& reason, bool copied) {
  MutexLock lock(mutex_);
  status_.transport = transport;
  status_.reason = reason;
  status_.batches[static_cast<size_t>(transport)] += static_cast<int64_t>(batches);
  if (copied) status_.copied += static_cast<int64_t>(batches);
}

}  // namespace forebay
