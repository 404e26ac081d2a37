#pragma once

#include "server/runtime/copy_engine.h"
#include "server/runtime/domain.h"
#include "server/runtime/duration_histogram.h"
#include "server/runtime/thread_pool.h"
#include "server/runtime/timer.h"

namespace forebay::server {

// A daemon's threads, and domains that follow the wall clock. Thread-safe.
class ThreadedRuntime final : public Runtime {
 public:
  explicit ThreadedRuntime(int copy_threads) : copy_engine_(&pool_, copy_threads) {}
  ~ThreadedRuntime() override { Stop(); }

  DomainPtr MakeDomain() override;
  CopyEngine& copy_engine() override { return copy_engine_; }
  void RunInBackground(Domain::Job work) override { pool_.Run(std::move(work)); }
  ThreadPool& pool() { return pool_; }
  Timer& timer() { return timer_; }

  // Ends the timers, and waits for the work under way. Call it before destroying what domains hold.
  void Stop();
  // Adds how long jobs have waited for their domains, and held them.
  void Describe(v1::ServerStatus& status) const;

 private:
  class ThreadedDomain;

  ThreadPool pool_;
  Timer timer_;
  CopyEngine copy_engine_;
  DurationHistogram lock_wait_;
  DurationHistogram lock_hold_;
};

}  // namespace forebay::server
