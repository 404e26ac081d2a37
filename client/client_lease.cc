#include "client/client_lease.h"

namespace forebay {

StatusOr<std::shared_ptr<ClientLease>> ClientLease::Open(Channel& channel, const Wait& wait) {
  FOREBAY_ASSIGN(std::unique_ptr<ClientStream> call, channel.Open("Lease"));
  v1::LeaseResponse response;
  bool asked = false;
  ClientStream::Event event = ClientStream::Event::kOther;
  const Status answered = wait.PlusAnswerTime().Until("a lease", [&](Time until) {
    if (call->CanWrite() && !std::exchange(asked, true)) call->Write(v1::LeaseRequest());
    event = call->Poll(response, until);
    return event != ClientStream::Event::kOther;
  });
  if (absl::IsDeadlineExceeded(answered))
    return absl::UnavailableError("the daemon is unavailable: it did not answer in time");
  FOREBAY_TRY(answered);
  if (event == ClientStream::Event::kEnded) {
    return call->status().ok() ? absl::InternalError("the daemon gave no lease") : call->status();
  }
  return MakeForkSafe<ClientLease>(std::move(call), response.lease());
}

ClientLease::~ClientLease() {
  for (const auto& [name, ring] : rings_) {
    if (ring.ok()) (*ring)->Retire();
  }
}

StatusOr<std::shared_ptr<MappedRing>> ClientLease::Ring(const v1::SharedFile& file, Device device) {
  MutexLock lock(mutex_);
  std::erase_if(rings_, [](const auto& entry) {
    const bool unwanted = entry.second.ok() && (*entry.second)->unwanted();
    if (unwanted) (*entry.second)->Retire();
    return unwanted;
  });
  const auto [entry, is_new] = rings_.try_emplace(file.name());
  if (is_new) entry->second = MappedRing::Open(file, device);
  return entry->second;
}

}  // namespace forebay
