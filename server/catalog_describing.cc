// The catalog's part of the daemon's status.

#include <unistd.h>

#include "core/version.h"
#include "server/catalog.h"

namespace forebay::server {
namespace {

template <typename Item, typename Entry>
std::vector<const Item*> ItemsIn(const Domain& root, const std::map<std::string, Entry>& entries) {
  std::vector<const Item*> items;
  for (const auto& [name, entry] : entries) {
    if (entry.domain.get() == &root) items.push_back(entry.item.get());
  }
  return items;
}

}  // namespace

// A collector and its tables are described as of one moment.
void Catalog::DescribeItems(v1::ServerStatus& status) const {
  std::map<std::string, v1::TableStatus> tables;
  std::map<std::string, v1::CollectorStatus> collectors;
  for (const DomainPtr& domain : Domains()) {
    domain->Run([&] {
      // They cannot be deleted while this thread is in their domain.
      std::vector<const Table*> its_tables;
      std::vector<const Collector*> its_collectors;
      {
        MutexLock lock(mutex_);
        its_tables = ItemsIn<Table>(domain->Root(), tables_);
        its_collectors = ItemsIn<Collector>(domain->Root(), collectors_);
      }
      for (const Table* table : its_tables) table->Describe(tables[table->name()] = {});
      for (const Collector* collector : its_collectors)
        collector->Describe(collectors[collector->name()] = {});
    });
  }
  for (auto& [name, table] : tables) *status.add_tables() = std::move(table);
  for (auto& [name, collector] : collectors) *status.add_collectors() = std::move(collector);
}

// Every change moves one of the counters in a status.
std::string Catalog::Fingerprint() const {
  v1::ServerStatus status;
  DescribeItems(status);
  for (v1::TableStatus& table : *status.mutable_tables()) {
    table.clear_samplers_blocked_seconds();
    table.clear_writers_blocked_seconds();
  }
  const std::string items = status.SerializeAsString();
  MutexLock lock(mutex_);
  return fmt::format("{} {}", deletions_, items);
}

void Catalog::DescribeServices(v1::ServerStatus& status) const {
  status.set_version(kVersion);
  status.set_pid(getpid());
  status.set_metrics_url(metrics_url_);
  status.set_memory_limit(limits_.memory);
  status.set_reserved_bytes(budget_.taken());
  status.set_borrowed_bytes(budget_.borrowed());
  if (Gpus().ok()) {
    for (const Gpu& gpu : *Gpus()) status.add_gpus(gpu.name);
  } else {
    status.set_no_gpu_reason(MessageOf(Gpus().status()));
  }
  leases_.Describe(*status.mutable_sharing());
  for (const MemoryUse& use : AcceleratorMemoryUse()) {
    v1::MemoryStatus& memory = *status.add_memory();
    memory.set_kind(use.kind);
    memory.set_allocations(use.allocations);
    memory.set_bytes(use.bytes);
  }
}

void Catalog::Describe(v1::ServerStatus& status) const {
  DescribeItems(status);
  DescribeServices(status);
}

}  // namespace forebay::server
