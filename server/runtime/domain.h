#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/runtime/scheduler.h"

namespace forebay::server {

class CopyEngine;

// The daemon's unit of mutual exclusion. Each table begins in a domain of its own, and a collector
// joins those of the tables it feeds into one. At most one thread is in a domain at a time, so the
// objects in it need no locks, and work in one domain never waits for work in another.
//
// A call does not block on a domain that is busy: it leaves a job, which the domain runs in turn.
// A job decides, and leaves work on bytes to Defer and the CopyEngine.
//
// Lock order: the catalog's domain, then other domains, then the leaf locks of the services. Only a
// thread in the catalog's domain may enter several others at once.
class Domain : public std::enable_shared_from_this<Domain> {
 public:
  using Job = std::function<void()>;
  // Long work gets a thread of its own, and brief work is spared the hand-over.
  enum class Length { kBrief, kLong };

  virtual ~Domain() = default;

  // These are for any thread.

  // Runs `job` in the domain, after earlier jobs: at once on this thread, if the domain is free.
  virtual void Post(Job job) = 0;
  // As Post, but never on this thread. So it is safe under any lock, and in a destructor.
  virtual void Wake(Job job) = 0;
  // Blocks until this thread is in the domain. False if the deadline comes first.
  virtual bool Enter(Time deadline) = 0;
  virtual void Leave() = 0;
  void Run(absl::FunctionRef<void()> work);

  // These are for the thread that is in the domain.

  virtual Scheduler& scheduler() = 0;
  // Runs `job` in the domain once the running job has returned, and before any task.
  virtual void AfterJob(Job job) = 0;
  // Runs `work` outside the domain. It must own what it uses, and touch nothing of the domain's.
  virtual void Defer(Job work, Length length) = 0;

  // These are for the thread that is in the catalog's domain.

  // Makes `other` part of this domain, for good. The thread has entered both, and leaves both.
  virtual void Absorb(Domain& other) = 0;
  // The domain that has absorbed this one, or else this one.
  virtual Domain& Root() = 0;
};

using DomainPtr = std::shared_ptr<Domain>;

// Keeps a thread of the catalog's domain in several others. While it waits long for one it holds
// none of the rest, so a heavy call on one table does not stall the others through it.
class DomainLock {
 public:
  explicit DomainLock(const std::vector<DomainPtr>& domains);
  ~DomainLock();
  DomainLock(const DomainLock&) = delete;
  DomainLock& operator=(const DomainLock&) = delete;

  // Makes them one domain.
  void Merge();

 private:
  std::vector<DomainPtr> roots_;
};

// The threads behind a catalog. It outlives the catalog and its domains.
class Runtime {
 public:
  virtual ~Runtime() = default;

  virtual DomainPtr MakeDomain() = 0;
  virtual CopyEngine& copy_engine() = 0;
  // For work that blocks, and belongs to no domain. The caller holds no leaf lock.
  virtual void RunInBackground(Domain::Job work) = 0;
};

// One domain and no threads: all work is done at once, and the caller runs `scheduler`. For
// checking options, and for tests with a fake clock.
std::unique_ptr<Runtime> MakeSerialRuntime(Scheduler& scheduler);

}  // namespace forebay::server
