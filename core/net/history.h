#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "core/util/mutex.h"

// See ServerStatus.history.
namespace forebay {

inline constexpr char kHistoryMetadata[] = "forebay-history";

// The part that a crash leaves as it is.
inline std::string_view LineageOf(std::string_view history) {
  return history.substr(0, history.find('.'));
}

// The history that a client's handles and keys belong to. Thread-safe.
class KnownHistory {
 public:
  // Empty until Follow.
  std::string Get() {
    MutexLock lock(mutex_);
    return history_;
  }

  // `on_change` runs on the thread that finds the change.
  void Follow(std::string history, std::function<void()> on_change) {
    MutexLock lock(mutex_);
    history_ = std::move(history);
    on_change_ = std::move(on_change);
  }

  void Update(const std::string& history) {
    std::function<void()> tell;
    {
      MutexLock lock(mutex_);
      if (std::exchange(history_, history) != history) tell = on_change_;
    }
    if (tell) tell();
  }

 private:
  Mutex mutex_;
  std::string history_ ABSL_GUARDED_BY(mutex_);
  std::function<void()> on_change_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace forebay
