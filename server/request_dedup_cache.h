#pragma once

#include <list>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "core/util/mutex.h"
#include "forebay/v1/service.pb.h"
#include "server/saved.h"

namespace forebay::server {

// The last answer to each recent sender, so that a request that is sent again is not carried out
// again: see v1::RequestId. A request with no sender is always new. Copies of one request go
// to one domain, so none comes between Repeat and Keep. Thread-safe; only the budget's lock is
// taken under its own.
class RequestDedupCache {
 public:
  static constexpr int64_t kMaxSampleBytes = 256 << 20;

  // True if the request was answered before, and `response` now is that answer.
  StatusOr<bool> Repeat(const v1::RequestId& id, google::protobuf::Message& response) const;
  void Keep(const v1::RequestId& id, const google::protobuf::Message& response);
  // Whether the sender's last answer is to this request.
  bool Has(const v1::RequestId& id) const;
  // Whether the sender's last answer is to a request after `id`, and no later than `up_to`.
  bool LastIsAfter(const v1::RequestId& id, const v1::RequestId& up_to) const;

  // The same for a host sample whose frames have left their table.
  StatusOr<std::optional<Batch>> RepeatSample(const v1::RequestId& id) const;
  // Older samples are dropped to keep within `max_bytes`. The newest is kept whatever its size.
  void KeepSample(const v1::RequestId& id, Batch sample, int64_t max_bytes = kMaxSampleBytes);
  void Clear();

  void Save(v1::SavedCatalog& saved, Attachments& attachments) const;
  Status Restore(const v1::SavedCatalog& saved, const Attachments& attachments);

 private:
  struct Entry {
    std::string sender;
    int64_t number;
    std::string answer;
    std::optional<Batch> sample;
  };

  // Null for a new request.
  StatusOr<const Entry*> Find(const v1::RequestId& id) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Add(Entry entry, int64_t max_sample_bytes = kMaxSampleBytes);
  void Drop(std::list<Entry>::iterator entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable Mutex mutex_;
  // Oldest first.
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, std::list<Entry>::iterator> by_sender_ ABSL_GUARDED_BY(mutex_);
  int64_t sample_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace forebay::server
