#pragma once

#include <map>
#include <memory>
#include <string>

#include "server/collector/collector.h"
#include "server/memory_budget.h"
#include "server/replay/table.h"
#include "server/scheduler.h"
#include "server/sharing/lease.h"

namespace forebay::server {

// The daemon's tables and collectors by name. A call in progress may keep a deleted one alive,
// closed, but not beyond the catalog. Not thread-safe.
class Catalog {
 public:
  Catalog(Scheduler& scheduler, int64_t memory_limit, int64_t shared_memory_limit = 0)
      : scheduler_(scheduler), budget_(memory_limit), leases_(scheduler, shared_memory_limit) {}

  Scheduler& scheduler() { return scheduler_; }
  Leases& leases() { return leases_; }
  void set_metrics_url(std::string url) { metrics_url_ = std::move(url); }

  // Each returns the existing one if its options are the same.
  StatusOr<std::shared_ptr<Table>> CreateTable(const std::string& name,
                                               const v1::TableOptions& options);
  StatusOr<std::shared_ptr<Collector>> CreateCollector(const std::string& name,
                                                       const v1::CollectorOptions& options);

  StatusOr<std::shared_ptr<Table>> FindTable(const std::string& name) const;
  StatusOr<std::shared_ptr<Collector>> FindCollector(const std::string& name) const;

  Status DeleteTable(const std::string& name);
  Status DeleteCollector(const std::string& name);

  void Describe(v1::ServerStatus& status) const;

 private:
  Scheduler& scheduler_;
  MemoryBudget budget_;
  Leases leases_;
  std::string metrics_url_;
  std::map<std::string, std::shared_ptr<Table>> tables_;
  std::map<std::string, std::shared_ptr<Collector>> collectors_;
};

}  // namespace forebay::server
