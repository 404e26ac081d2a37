#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <thread>

#include "core/net/channel.h"
#include "forebay/v1/service.pb.h"

namespace forebay {

// A thread that passes a collector's warnings on. A trainer that only samples a table makes no call
// that they could ride on.
class WarningWatcher {
 public:
  WarningWatcher(std::unique_ptr<ClientStream> stream, v1::WatchWarningsRequest request,
                 std::function<void(const v1::Warning&)> on_warning);
  ~WarningWatcher();

 private:
  void Run();

  const std::unique_ptr<ClientStream> stream_;
  const v1::WatchWarningsRequest request_;
  const std::function<void(const v1::Warning&)> on_warning_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace forebay
