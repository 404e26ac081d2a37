#pragma once

#include <functional>
#include <memory>
#include <thread>

#include "core/net/channel.h"
#include "core/util/mutex.h"
#include "forebay/v1/service.pb.h"

namespace forebay {

// A thread that passes a collector's warnings on. A trainer that only samples a table makes no call
// that they could ride on.
class WarningWatcher {
 public:
  WarningWatcher(std::shared_ptr<Channel> channel, v1::WatchWarningsRequest request,
                 std::function<void(const v1::Warning&)> on_warning);
  ~WarningWatcher();

 private:
  void Run();
  Status Watch();
  bool Stopping();

  const std::shared_ptr<Channel> channel_;
  // Only the thread uses it.
  v1::WatchWarningsRequest request_;
  const std::function<void(const v1::Warning&)> on_warning_;
  Mutex mutex_;
  // The thread's, while it has one.
  ClientStream* stream_ ABSL_GUARDED_BY(mutex_) = nullptr;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace forebay
