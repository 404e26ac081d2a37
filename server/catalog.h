#pragma once

#include <map>
#include <memory>
#include <string>

#include "server/collector/collector.h"
#include "server/memory_budget.h"
#include "server/replay/table.h"
#include "server/request_dedup_cache.h"
#include "server/scheduler.h"
#include "server/sharing/lease.h"

namespace forebay::server {

// The daemon's tables and collectors by name. A call in progress may keep a deleted one alive,
// closed, but not beyond the catalog. Not thread-safe.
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
  };

  Catalog(Scheduler& scheduler, const Limits& limits)
      : scheduler_(scheduler),
        limits_(limits),
        budget_(limits.memory),
        leases_(scheduler, limits.shared_memory) {}

  Scheduler& scheduler() { return scheduler_; }
  MemoryBudget& budget() { return budget_; }
  IdAllocator& id_allocator() { return id_allocator_; }
  RequestDedupCache& dedup_cache() { return dedup_cache_; }
  Leases& leases() { return leases_; }
  const ByName<Table>& tables() const { return tables_; }
  const ByName<Collector>& collectors() const { return collectors_; }
  void set_metrics_url(std::string url) { metrics_url_ = std::move(url); }

  // Each returns the existing one if its options are the same.
  StatusOr<std::shared_ptr<Table>> CreateTable(const std::string& name,
                                               const v1::TableOptions& options);
  StatusOr<std::shared_ptr<Collector>> CreateCollector(const std::string& name,
                                                       const v1::CollectorOptions& options);

  // At the start, after any restore: creates the config file's tables and collectors, or gives
  // those that exist what was edited in the file since the checkpoint's daemon read it.
  Status Declare(const v1::ServerOptions& options);
  // As in SavedCatalog.
  v1::ServerOptions& declared() { return declared_; }

  StatusOr<std::shared_ptr<Table>> FindTable(const std::string& name) const;
  StatusOr<std::shared_ptr<Collector>> FindCollector(const std::string& name) const;

  Status DeleteTable(const std::string& name);
  Status DeleteCollector(const std::string& name);

  // Undoes a restore that failed.
  void Clear();

  void Describe(v1::ServerStatus& status) const;
  // Differs from the last one if anything that a checkpoint holds has changed.
  std::string Fingerprint() const;

 private:
  Scheduler& scheduler_;
  const Limits limits_;
  MemoryBudget budget_;
  IdAllocator id_allocator_;
  RequestDedupCache dedup_cache_;
  Leases leases_;
  std::string metrics_url_;
  ByName<Table> tables_;
  ByName<Collector> collectors_;
  v1::ServerOptions declared_;
  int64_t deletions_ = 0;
};

}  // namespace forebay::server
