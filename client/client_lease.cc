#include "client/client_lease.h"

#include "client/calls.h"

namespace forebay {

StatusOr<std::shared_ptr<ClientLease>> ClientLease::Open(Channel& channel, const Wait& wait) {
  v1::LeaseResponse response;
  FOREBAY_ASSIGN(std::unique_ptr<ClientStream> call,
                 OpenAndAsk(channel, "Lease", v1::LeaseRequest(), response, wait));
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
