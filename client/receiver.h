#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "client/client_lease.h"
#include "client/holds.h"
#include "client/removals.h"
#include "client/transport.h"
#include "core/wire/aligned_parser.h"
#include "forebay/v1/service.pb.h"

namespace forebay {

// Where a call's batches are wanted.
struct Destination {
  Device device;
  bool non_blocking = false;
};

// Tries the daemon's probe. An error says why this client cannot use memory that it shares.
Status CheckSharing(TransportChoice choice, const v1::SharingStatus& daemon);

// Gets the batches of one client's calls into this process, by whichever transport works.
// Thread-safe. Not for users.
class Receiver {
 public:
  // `unshared` is what CheckSharing returned.
  Receiver(std::shared_ptr<Channel> channel, TransportChoice choice, Status unshared);

  TransportStatus status() const;

  // The unary calls, which share one lease. A response with no batch gives none. A sample that is
  // to be held is confirmed before it is returned, and given back if it fails to arrive.
  StatusOr<Batch> Sample(v1::SampleRequest& request, Destination to, const Wait& wait);
  StatusOr<std::optional<Batch>> NextBatch(v1::NextBatchRequest& request, Destination to,
                                           const Wait& wait);
  StatusOr<Batch> GetFrames(v1::GetFramesRequest& request, Destination to, const Wait& wait);

  // Both last as long as the receiver.
  Removals& RemovalsFrom(const std::string& table);
  Confirmer& confirmer() { return confirmer_; }

  // Writes from a GPU use that lease too. Null where there is only gRPC.
  StatusOr<std::shared_ptr<ClientLease>> CommonLease(const Wait& wait);
  // For a call that may have left a block of it unread.
  void DropCommonLease(const std::shared_ptr<ClientLease>& lease);
  bool MayUseCudaIpc() const;
  void GiveUpCudaIpc(const Status& why);
  // Ends the unary calls' lease, once the calls that use it have. The next call takes another.
  void EndCommonLease();

  // A stream takes a lease of its own, so that whatever it leaves unread ends with it. Null where
  // there is only gRPC.
  StatusOr<std::shared_ptr<ClientLease>> NewLease(const Wait& wait);
  v1::Sharing SharingFor(const ClientLease& lease, Device device) const;
  // The batches that a message has, or stands for.
  StatusOr<std::vector<Batch>> Unpack(const v1::Batch& message, ClientLease* lease, Destination to,
                                      const Wait& wait, const AlignedParser& parser = {});

 private:
  StatusOr<Batch> SampleWithHold(v1::SampleRequest& request, Destination to, const Wait& whole);
  template <typename Response, typename Request>
  StatusOr<std::optional<Batch>> Fetch(const char* method, Request& request, Destination to,
                                       const Wait& wait);
  template <typename Response, typename Request>
  StatusOr<std::optional<Batch>> FetchOnce(const char* method, Request& request, Destination to,
                                           const Wait& wait);
  StatusOr<std::vector<Batch>> ReadUnmapped(const v1::SharedBlock& block, const ClientLease& lease,
                                            const Status& why, Destination to, const Wait& wait);
  void RetryCudaIpcIfDue();
  void Count(Transport transport, size_t batches, const std::string& reason, bool copied = false);

  const std::shared_ptr<Channel> channel_;
  const TransportChoice choice_;
  // Why there is only gRPC, if so.
  const Status unshared_;
  Confirmer confirmer_{channel_};

  mutable Mutex mutex_;
  TransportStatus status_ ABSL_GUARDED_BY(mutex_);
  // Once CUDA IPC has failed, it is not asked for again until the time below.
  Status no_ipc_ ABSL_GUARDED_BY(mutex_);
  Time retry_ipc_at_ ABSL_GUARDED_BY(mutex_) = kNever;
  std::shared_ptr<ClientLease> common_lease_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Removals> removals_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace forebay
