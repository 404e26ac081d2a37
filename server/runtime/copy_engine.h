#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "server/runtime/completion.h"
#include "server/runtime/copy_job.h"
#include "server/runtime/thread_pool.h"

namespace forebay::server {

// Carries out the copies of all host tables, outside their domains. A job starts once the jobs that
// it must follow are done, and otherwise jobs run side by side. Threads take turns among the jobs,
// a piece at a time, so a large one holds no other up. Thread-safe; its lock is a leaf.
class CopyEngine {
 public:
  // A job that the engine has been given. It is complete once the job has run.
  class Ticket : public Completion {
   private:
    friend class CopyEngine;

    CopyJob job_;
    bool is_large_ = false;
    // The engine's lock guards the rest.
    size_t pieces_ = 0;
    size_t pieces_begun_ = 0;
    size_t pieces_done_ = 0;
    int blockers_ = 0;
    std::vector<std::shared_ptr<Ticket>> followers_;
    Status status_;
  };
  using TicketPtr = std::shared_ptr<Ticket>;

  // It uses up to `threads` of the pool's at a time. With none, callers run every job.
  CopyEngine(ThreadPool* pool, int threads) : pool_(pool), max_threads_(threads) {}

  // Fixes the job's place in the order, and wakes no thread: Start or Help must follow. `any_order`
  // is as in CopyJob::Split.
  TicketPtr Submit(CopyJob job, bool any_order, std::span<const TicketPtr> after);
  // Hands a large job to the engine's threads. For a small one that would cost more than it saves,
  // so this thread helps instead.
  void Start(const TicketPtr& ticket);
  // Runs the job's pieces that have not begun, on this thread. Does nothing if the job still
  // follows another: the engine's threads will then run it.
  void Help(const TicketPtr& ticket);

 private:
  void MakeRunnable(TicketPtr ticket) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RunPiece(Ticket& ticket, size_t piece) ABSL_LOCKS_EXCLUDED(mutex_);
  void Serve();

  ThreadPool* const pool_;
  const int max_threads_;

  Mutex mutex_;
  std::deque<TicketPtr> runnable_ ABSL_GUARDED_BY(mutex_);
  int threads_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace forebay::server
