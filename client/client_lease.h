#pragma once

#include <map>
#include <memory>
#include <string>

#include "core/net/channel.h"
#include "core/shared/mapped_ring.h"
#include "core/util/mutex.h"

namespace forebay {

// Keeps the daemon's rings for this client in being, and maps each once. Batches that lie in a host
// ring outlast it. Thread-safe. Not for users.
class ClientLease {
 public:
  static StatusOr<std::shared_ptr<ClientLease>> Open(Channel& channel, const Wait& wait);
  ClientLease(std::unique_ptr<ClientStream> call, std::string name)
      : call_(std::move(call)), name_(std::move(name)) {}
  ~ClientLease();

  const std::string& name() const { return name_; }
  // As MappedRing::Open, which is tried once for each. It also closes those that are unwanted.
  StatusOr<std::shared_ptr<MappedRing>> Ring(const v1::SharedFile& file, Device device);

 private:
  // Ends last: a GPU's memory must be closed here before the daemon frees it.
  const std::unique_ptr<ClientStream> call_;
  const std::string name_;
  Mutex mutex_;
  std::map<std::string, StatusOr<std::shared_ptr<MappedRing>>> rings_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace forebay
