#pragma once

#include <functional>
#include <memory>

#include "server/runtime/threaded_runtime.h"

namespace forebay::server {

// The threads that take a transport's events and handle them.
//
// The thread that takes an event also handles it, since a hand-over would cost more than most
// events do. Some take long, though, and it cannot always be known which. So whenever every thread
// has been busy for a millisecond another is added, and a thread that finds enough others waiting
// goes back to the pool. Thread-safe.
class IoThreads {
 public:
  // Blocks for an event, and returns the function that handles it. Null when no more will come.
  using Source = std::function<std::function<void()>()>;

  // Starts `threads`, which run until the source ends.
  IoThreads(ThreadedRuntime& runtime, int threads, Source source);
  // Waits for that.
  ~IoThreads();
  IoThreads(const IoThreads&) = delete;
  IoThreads& operator=(const IoThreads&) = delete;

 private:
  class State;

  // Shared with the timer's callback.
  const std::shared_ptr<State> state_;
};

}  // namespace forebay::server
