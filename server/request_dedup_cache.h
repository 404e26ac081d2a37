#pragma once

#include <list>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "forebay/v1/service.pb.h"
#include "server/saved.h"

namespace forebay::server {

// The last answer to each recent sender, so that a request that is sent again is not carried out
// again: see v1::RequestId. A request with no sender is always new. Not thread-safe.
class RequestDedupCache {
 public:
  // True if the request was answered before, and `response` now is that answer.
  StatusOr<bool> Repeat(const v1::RequestId& id, google::protobuf::Message& response) const;
  void Keep(const v1::RequestId& id, const google::protobuf::Message& response);

  // The same for a host sample whose frames have left their table.
  StatusOr<std::optional<Batch>> RepeatSample(const v1::RequestId& id) const;
  void KeepSample(const v1::RequestId& id, Batch sample);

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
  StatusOr<const Entry*> Find(const v1::RequestId& id) const;
  void Add(Entry receipt);
  void Drop(std::list<Entry>::iterator receipt);

  // Oldest first.
  std::list<Entry> entries_;
  absl::flat_hash_map<std::string, std::list<Entry>::iterator> by_sender_;
  int64_t sample_bytes_ = 0;
};

}  // namespace forebay::server
