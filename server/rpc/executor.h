#pragma once

#include <functional>
#include <string>
#include <unordered_map>

#include "core/util/mutex.h"
#include "server/rpc/server_call.h"

namespace forebay::server {

// Owns the calls in progress, limits their number, and starts each on its way to its domain. It has
// no thread and knows nothing of gRPC: a transport's threads bring it arrivals, and bring all later
// events to the ServerCall. Thread-safe; its lock is a leaf.
class Executor {
 public:
  // Told of each call as it ends, on any thread. `duration` is empty for a stream.
  using Observer = std::function<void(const std::string& method, StatusCode code,
                                      std::optional<Duration> duration)>;

  Executor(int64_t max_calls, Observer observer)
      : max_calls_(max_calls), observer_(std::move(observer)) {}

  // Keeps a call alive from before its first event until after its last.
  void Add(const std::shared_ptr<ServerCall>& call);
  // For a call that has arrived. It is refused unread if `method` is an error, or past max_calls.
  // The method outlives the call.
  void Begin(ServerCall& call, StatusOr<const Method*> method);
  // The same for a health check, which is neither limited nor observed: a full daemon is healthy.
  void BeginUncounted(ServerCall& call, const Method& method);
  // For a call that will never arrive.
  void Remove(ServerCall& call);

  void FinishAll(const Status& why);
  // Blocks until every call has had its last event.
  void AwaitIdle();

  // Those that count towards max_calls.
  int64_t calls() const;

 private:
  const int64_t max_calls_;
  const Observer observer_;

  mutable Mutex mutex_;
  std::unordered_map<ServerCall*, std::shared_ptr<ServerCall>> calls_ ABSL_GUARDED_BY(mutex_);
  int64_t admitted_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace forebay::server
