#include "server/catalog.h"

#include <unistd.h>

#include "core/util/text.h"
#include "core/version.h"
#include "server/config/option_changes.h"
#include "server/config/options.h"

namespace forebay::server {
namespace {

template <typename Item>
StatusOr<std::shared_ptr<Item>> FindIn(const Catalog::ByName<Item>& items, const char* kind,
                                       const std::string& name) {
  if (const auto found = items.find(name); found != items.end()) return found->second;
  std::vector<std::string> names;
  for (const auto& [known, item] : items) names.push_back(known);
  return Error(StatusCode::kNotFound, "there is no {} {}; the daemon has {}", kind, Quote(name),
               Abridge(QuoteAll(names), 1000));
}

template <typename Item, typename Options, typename Make>
StatusOr<std::shared_ptr<Item>> CreateIn(Catalog::ByName<Item>& items, size_t limit,
                                         const char* kind, const std::string& name,
                                         const Options& options, Make make) {
  FOREBAY_TRY(CheckName(kind, name));
  const std::string label = fmt::format("{} {}", kind, Quote(name));
  const StatusOr<Options> resolved = Resolve(options);
  FOREBAY_TRY(Within(label, resolved.status()));
  if (const auto found = items.find(name); found != items.end()) {
    FOREBAY_TRY(Within(label, ExpectSameOptions(found->second->options(), *resolved)));
    return found->second;
  }
  if (items.size() >= limit) {
    return Error(StatusCode::kResourceExhausted,
                 "{} would make {} {}s, and max_{}s is {}; delete one, or raise that", label,
                 items.size() + 1, kind, kind, limit);
  }
  const StatusOr<std::shared_ptr<Item>> made = make(*resolved);
  FOREBAY_TRY(Within(label, made.status()));
  return items[name] = *made;
}

}  // namespace

StatusOr<std::shared_ptr<Table>> Catalog::CreateTable(const std::string& name,
                                                      const v1::TableOptions& options) {
  return CreateIn(tables_, limits_.tables, "table", name, options,
                  [&](const v1::TableOptions& resolved) -> StatusOr<std::shared_ptr<Table>> {
                    FOREBAY_ASSIGN(const IdAllocator::Marks floors,
                                   id_allocator_.FloorsFor("table", name));
                    return std::make_shared<Table>(name, resolved, scheduler_, budget_,
                                                   id_allocator_, floors[IdAllocator::kKey]);
                  });
}

StatusOr<std::shared_ptr<Collector>> Catalog::CreateCollector(const std::string& name,
                                                              const v1::CollectorOptions& options) {
  return CreateIn(
      collectors_, limits_.collectors, "collector", name, options,
      [&](const v1::CollectorOptions& resolved) -> StatusOr<std::shared_ptr<Collector>> {
        std::vector<std::shared_ptr<Table>> tables;
        for (const std::string& table : resolved.tables()) {
          FOREBAY_ASSIGN(tables.emplace_back(), FindTable(table));
        }
        return Collector::Create(name, resolved, std::move(tables), scheduler_, id_allocator_);
      });
}

StatusOr<std::shared_ptr<Table>> Catalog::FindTable(const std::string& name) const {
  return FindIn(tables_, "table", name);
}

StatusOr<std::shared_ptr<Collector>> Catalog::FindCollector(const std::string& name) const {
  return FindIn(collectors_, "collector", name);
}

Status Catalog::DeleteTable(const std::string& name) {
  FOREBAY_ASSIGN(const std::shared_ptr<Table> table, FindTable(name));
  if (!table->feeders().empty()) {
    return table->Named(Error(StatusCode::kFailedPrecondition,
                              "collector {} feeds it; delete that first",
                              Quote(table->feeders().front()->name())));
  }
  table->Close();
  tables_.erase(name);
  declared_.mutable_tables()->erase(name);
  ++deletions_;
  return OkStatus();
}

Status Catalog::DeleteCollector(const std::string& name) {
  FOREBAY_ASSIGN(const std::shared_ptr<Collector> collector, FindCollector(name));
  collector->Close();
  collectors_.erase(name);
  declared_.mutable_collectors()->erase(name);
  ++deletions_;
  return OkStatus();
}

void Catalog::Clear() {
  collectors_.clear();
  tables_.clear();
  dedup_cache_ = {};
  declared_.Clear();
}

// Every change moves one of the counters in a status.
std::string Catalog::Fingerprint() const {
  v1::ServerStatus status;
  for (const auto& [name, table] : tables_) {
    v1::TableStatus& described = *status.add_tables();
    table->Describe(described);
    described.clear_samplers_blocked_seconds();
    described.clear_writers_blocked_seconds();
  }
  for (const auto& [name, collector] : collectors_) collector->Describe(*status.add_collectors());
  return fmt::format("{} {}", deletions_, status.SerializeAsString());
}

void Catalog::Describe(v1::ServerStatus& status) const {
  status.set_version(kVersion);
  status.set_pid(getpid());
  status.set_metrics_url(metrics_url_);
  status.set_reserved_bytes(budget_.taken());
  if (Gpus().ok()) {
    for (const Gpu& gpu : *Gpus()) status.add_gpus(gpu.name);
  } else {
    status.set_no_gpu_reason(MessageOf(Gpus().status()));
  }
  for (const auto& [name, table] : tables_) table->Describe(*status.add_tables());
  for (const auto& [name, collector] : collectors_) collector->Describe(*status.add_collectors());
  leases_.Describe(*status.mutable_sharing());
  for (const MemoryUse& use : AcceleratorMemoryUse()) {
    v1::MemoryStatus& memory = *status.add_memory();
    memory.set_kind(use.kind);
    memory.set_allocations(use.allocations);
    memory.set_bytes(use.bytes);
  }
}

}  // namespace forebay::server
