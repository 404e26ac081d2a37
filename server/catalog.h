#pragma once

#include <map>
#include <memory>
#include <string>

#include "server/collector/collector.h"
#include "server/replay/table.h"
#include "server/request_dedup_cache.h"
#include "server/runtime/domain.h"
#include "server/runtime/memory_budget.h"
#include "server/sharing/lease.h"

namespace forebay::server {

// The daemon's tables and collectors by name, and the services that they share. A call in progress
// may keep a deleted one alive, closed, but not beyond the catalog.
//
// Names are added and removed only in the catalog's own domain, which enters the others as it must.
// Looking a name up takes only a leaf lock, so no call waits for that.
class Catalog {
 public:
  template <typename Item>
  using ByName = std::map<std::string, std::shared_ptr<Item>>;

  // As in ServerOptions.
  struct Limits {
    int64_t memory;
    int64_t shared_memory = 0;
    size_t tables = SIZE_MAX;
    size_t collectors = SIZE_MAX;
    // As MemoryBudget's `on_change`.
    std::function<void(int64_t)> on_memory_change;
  };

  // The runtime must have stopped before the catalog is destroyed.
  Catalog(Runtime& runtime, Limits limits);
  // With a serial runtime.
  Catalog(Scheduler& scheduler, Limits limits);

  // These are for any thread.

  Runtime& runtime() { return runtime_; }
  const DomainPtr& domain() const { return domain_; }
  MemoryBudget& budget() { return budget_; }
  IdAllocator& id_allocator() { return id_allocator_; }
  RequestDedupCache& dedup_cache() { return dedup_cache_; }
  Leases& leases() { return leases_; }

  StatusOr<DomainPtr> DomainOfTable(const std::string& name) const;
  StatusOr<DomainPtr> DomainOfCollector(const std::string& name) const;
  // Whether the name still stands for that one.
  bool Contains(const std::string& name, const std::weak_ptr<Table>& table) const;
  bool Contains(const std::string& name, const std::weak_ptr<Collector>& collector) const;

  // All but the tables and collectors.
  void DescribeServices(v1::ServerStatus& status) const;
  // These two enter each domain in turn, so the caller must be in none of those.
  void Describe(v1::ServerStatus& status) const;
  // Differs from the last one if anything that a checkpoint holds has changed.
  std::string Fingerprint() const;

  // These are for a thread in the catalog's domain, or in the one that the name leads to.

  StatusOr<std::shared_ptr<Table>> FindTable(const std::string& name) const;
  StatusOr<std::shared_ptr<Collector>> FindCollector(const std::string& name) const;

  // The rest are for a thread in the catalog's domain, or for the daemon's start.

  void set_metrics_url(std::string url) { metrics_url_ = std::move(url); }
  ByName<Table> tables() const;
  ByName<Collector> collectors() const;
  // Those of all tables and collectors.
  std::vector<DomainPtr> Domains() const;

  // Each returns the existing one if its options are the same.
  StatusOr<std::shared_ptr<Table>> CreateTable(const std::string& name,
                                               const v1::TableOptions& options);
  StatusOr<std::shared_ptr<Collector>> CreateCollector(const std::string& name,
                                                       const v1::CollectorOptions& options);
  Status DeleteTable(const std::string& name);
  Status DeleteCollector(const std::string& name);

  // At the start, after any restore: creates the config file's tables and collectors, or gives
  // those that exist what was edited in the file since the checkpoint's daemon read it.
  Status Declare(const v1::ServerOptions& options);
  // As in SavedCatalog.
  v1::ServerOptions& declared() { return declared_; }

  // Undoes a restore that failed.
  void Clear();

 private:
  template <typename Item>
  struct Entry {
    std::shared_ptr<Item> item;
    // The root of the item's domain.
    DomainPtr domain;
  };
  template <typename Item>
  using Entries = std::map<std::string, Entry<Item>>;

  Catalog(std::unique_ptr<Runtime> owned, Runtime* given, Limits limits);

  StatusOr<std::shared_ptr<Collector>> MakeCollector(const std::string& name,
                                                     const v1::CollectorOptions& resolved);
  void DescribeItems(v1::ServerStatus& status) const;

  const std::unique_ptr<Runtime> owned_runtime_;
  Runtime& runtime_;
  const DomainPtr domain_;
  const Limits limits_;
  MemoryBudget budget_;
  IdAllocator id_allocator_;
  RequestDedupCache dedup_cache_;
  Leases leases_;
  std::string metrics_url_;
  v1::ServerOptions declared_;

  mutable Mutex mutex_;
  Entries<Table> tables_ ABSL_GUARDED_BY(mutex_);
  Entries<Collector> collectors_ ABSL_GUARDED_BY(mutex_);
  int64_t deletions_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace forebay::server
