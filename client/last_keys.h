#pragma once

#include <map>
#include <optional>
#include <string>

#include "core/mutex.h"

namespace forebay {

// For ExtendRequest.previous_key: a key from each recent writer's last write. Thread-safe. Not for
// users.
class LastKeys {
 public:
  std::optional<int64_t> Of(const std::string& writer) {
    MutexLock lock(mutex_);
    for (const auto* keys : {&newer_, &older_}) {
      if (const auto found = keys->find(writer); found != keys->end()) return found->second;
    }
    return std::nullopt;
  }

  void Set(const std::string& writer, int64_t key) {
    constexpr size_t kMaxNewer = 16384;
    MutexLock lock(mutex_);
    if (newer_.size() == kMaxNewer) older_ = std::exchange(newer_, {});
    newer_[writer] = key;
  }

 private:
  Mutex mutex_;
  std::map<std::string, int64_t> newer_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, int64_t> older_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace forebay
