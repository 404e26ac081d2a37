#pragma once

#include <thread>

#include "server/checkpoint/state_dir.h"

namespace forebay::server {

// Writes checkpoints on a thread of its own, on a timer and on request. That thread enters the
// catalog's domain, and the tables', for brief turns. Its own mutex is a leaf.
class Checkpointer {
 public:
  // Locks the state directory of resolved options, and restores the empty catalog from it.
  static StatusOr<std::unique_ptr<Checkpointer>> Open(const v1::ServerOptions& options,
                                                      Catalog& catalog);
  ~Checkpointer() { StopThread(); }

  // These five are called in this order, and in no domain.
  Status BeginRun() { return folder_->BeginRun(catalog_); }
  void StartThread();
  void SayStopping() const { folder_->SayStopping(); }
  // Gives up the checkpoint that is under way. It may be called again.
  void StopThread();
  // Once nothing else uses the catalog.
  Status WriteLast();

  // Any thread may call it.
  v1::CheckpointStatus status() const;

  // The rest are called in the catalog's domain.

  // Asks for a checkpoint that begins after now, and returns a ticket for Outcome.
  int64_t Request();
  // Empty until then, when changed() is notified.
  std::optional<StatusOr<v1::CheckpointInfo>> Outcome(int64_t ticket) const;
  Signal& changed() { return changed_; }

 private:
  Checkpointer(const v1::ServerOptions& options, Catalog& catalog, std::unique_ptr<StateDir> folder)
      : interval_(options.checkpoint_interval()),
        buffer_bytes_(options.checkpoint_buffer()),
        catalog_(catalog),
        folder_(std::move(folder)) {}

  void Run();
  Status Write(bool last);
  bool Stopping();

  const double interval_;
  const int64_t buffer_bytes_;
  Catalog& catalog_;
  const std::unique_ptr<StateDir> folder_;
  // Of the catalog as the last checkpoint has it. Only the thread uses it.
  std::string saved_fingerprint_;

  // These belong to the catalog's domain.
  int64_t attempts_begun_ = 0;
  int64_t attempts_ended_ = 0;
  Status last_failure_;
  Signal changed_;

  mutable Mutex mutex_;
  v1::CheckpointStatus status_ ABSL_GUARDED_BY(mutex_);
  bool requested_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace forebay::server
