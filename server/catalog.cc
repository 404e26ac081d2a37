#include "server/catalog.h"

#include <algorithm>

#include "core/util/text.h"
#include "server/config/option_changes.h"
#include "server/config/options.h"

namespace forebay::server {
namespace {

template <typename Entry>
StatusOr<const Entry*> FindIn(const std::map<std::string, Entry>& entries, const char* kind,
                              const std::string& name) {
  if (const auto found = entries.find(name); found != entries.end()) return &found->second;
  std::vector<std::string> names;
  names.reserve(entries.size());
  for (const auto& [known, entry] : entries) names.push_back(known);
  return Error(StatusCode::kNotFound, "there is no {} {}; the daemon has {}", kind, Quote(name),
               Abridge(QuoteAll(names), 1000));
}

// It locks no weak pointer, since an item must not be destroyed outside its domain.
template <typename Entry, typename Item>
bool IsIn(const std::map<std::string, Entry>& entries, const std::string& name,
          const std::weak_ptr<Item>& item) {
  const auto found = entries.find(name);
  return found != entries.end() && !item.owner_before(found->second.item) &&
         !found->second.item.owner_before(item);
}

// `make` takes the resolved options, and adds the item to the catalog.
template <typename Item, typename Options, typename Make>
StatusOr<std::shared_ptr<Item>> CreateAmong(const Catalog::ByName<Item>& items, size_t limit,
                                            const char* kind, const std::string& name,
                                            const Options& options, Make make) {
  FOREBAY_TRY(CheckName(kind, name));
  const std::string label = fmt::format("{} {}", kind, Quote(name));
  const StatusOr<Options> resolved = Resolve(options);
  FOREBAY_TRY(Within(label, resolved.status()));
  if (const auto found = items.find(name); found != items.end()) {
    const DomainLock lock({found->second->domain()});
    FOREBAY_TRY(Within(label, ExpectSameOptions(found->second->options(), *resolved)));
    return found->second;
  }
  if (items.size() >= limit) {
    return Error(StatusCode::kResourceExhausted,
                 "{} would make {} {}s, and max_{}s is {}; delete one, or raise that", label,
                 items.size() + 1, kind, kind, limit);
  }
  StatusOr<std::shared_ptr<Item>> made = make(*resolved);
  FOREBAY_TRY(Within(label, made.status()));
  return made;
}

}  // namespace

Catalog::Catalog(std::unique_ptr<Runtime> owned, Runtime* given, Limits limits)
    : owned_runtime_(std::move(owned)),
      runtime_(given != nullptr ? *given : *owned_runtime_),
      domain_(runtime_.MakeDomain()),
      limits_(std::move(limits)),
      budget_(limits_.memory, "memory_limit", limits_.on_memory_change),
      leases_(runtime_.MakeDomain(), limits_.shared_memory, budget_) {}

Catalog::Catalog(Runtime& runtime, Limits limits) : Catalog(nullptr, &runtime, std::move(limits)) {}

Catalog::Catalog(Scheduler& scheduler, Limits limits)
    : Catalog(MakeSerialRuntime(scheduler), nullptr, std::move(limits)) {}

StatusOr<DomainPtr> Catalog::DomainOfTable(const std::string& name) const {
  MutexLock lock(mutex_);
  FOREBAY_ASSIGN(const auto* const entry, FindIn(tables_, "table", name));
  return entry->domain;
}

StatusOr<DomainPtr> Catalog::DomainOfCollector(const std::string& name) const {
  MutexLock lock(mutex_);
  FOREBAY_ASSIGN(const auto* const entry, FindIn(collectors_, "collector", name));
  return entry->domain;
}

StatusOr<std::shared_ptr<Table>> Catalog::FindTable(const std::string& name) const {
  MutexLock lock(mutex_);
  FOREBAY_ASSIGN(const auto* const entry, FindIn(tables_, "table", name));
  return entry->item;
}

StatusOr<std::shared_ptr<Collector>> Catalog::FindCollector(const std::string& name) const {
  MutexLock lock(mutex_);
  FOREBAY_ASSIGN(const auto* const entry, FindIn(collectors_, "collector", name));
  return entry->item;
}

bool Catalog::Contains(const std::string& name, const std::weak_ptr<Table>& table) const {
  MutexLock lock(mutex_);
  return IsIn(tables_, name, table);
}

bool Catalog::Contains(const std::string& name, const std::weak_ptr<Collector>& collector) const {
  MutexLock lock(mutex_);
  return IsIn(collectors_, name, collector);
}

Catalog::ByName<Table> Catalog::tables() const {
  MutexLock lock(mutex_);
  ByName<Table> items;
  for (const auto& [name, entry] : tables_) items.emplace_hint(items.end(), name, entry.item);
  return items;
}

Catalog::ByName<Collector> Catalog::collectors() const {
  MutexLock lock(mutex_);
  ByName<Collector> items;
  for (const auto& [name, entry] : collectors_) items.emplace_hint(items.end(), name, entry.item);
  return items;
}

std::vector<DomainPtr> Catalog::Domains() const {
  std::vector<DomainPtr> domains;
  MutexLock lock(mutex_);
  for (const auto& [name, entry] : tables_) domains.push_back(entry.domain);
  for (const auto& [name, entry] : collectors_) domains.push_back(entry.domain);
  std::sort(domains.begin(), domains.end());
  domains.erase(std::unique(domains.begin(), domains.end()), domains.end());
  return domains;
}

StatusOr<std::shared_ptr<Table>> Catalog::CreateTable(const std::string& name,
                                                      const v1::TableOptions& options) {
  return CreateAmong(
      tables(), limits_.tables, "table", name, options,
      [&](const v1::TableOptions& resolved) -> StatusOr<std::shared_ptr<Table>> {
        const Device device = Device::Parse(resolved.device()).value_or(Device());
        if (device.is_cuda()) FOREBAY_TRY(TryKernel(device));
        FOREBAY_ASSIGN(const IdAllocator::Marks floors, id_allocator_.FloorsFor("table", name));
        const TableServices services = {runtime_.MakeDomain(), runtime_.copy_engine(), budget_};
        auto table = std::make_shared<Table>(name, resolved, services, id_allocator_,
                                             floors[IdAllocator::kKey]);
        MutexLock lock(mutex_);
        tables_[name] = {table, services.domain};
        return table;
      });
}

StatusOr<std::shared_ptr<Collector>> Catalog::CreateCollector(const std::string& name,
                                                              const v1::CollectorOptions& options) {
  return CreateAmong(collectors(), limits_.collectors, "collector", name, options,
                     [&](const auto& resolved) { return MakeCollector(name, resolved); });
}

StatusOr<std::shared_ptr<Collector>> Catalog::MakeCollector(const std::string& name,
                                                            const v1::CollectorOptions& resolved) {
  std::vector<std::shared_ptr<Table>> fed;
  std::vector<DomainPtr> domains;
  for (const std::string& table : resolved.tables()) {
    FOREBAY_ASSIGN(fed.emplace_back(), FindTable(table));
    domains.push_back(fed.back()->domain());
  }
  if (domains.empty()) domains.push_back(runtime_.MakeDomain());
  // It may wait for the disk, so it comes before the tables are held.
  FOREBAY_ASSIGN(const IdAllocator::Marks floors, id_allocator_.FloorsFor("collector", name));
  DomainLock entered(domains);
  FOREBAY_ASSIGN(std::shared_ptr<Collector> collector,
                 Collector::Create(name, resolved, std::move(fed),
                                   {domains[0], budget_, id_allocator_, floors}));
  entered.Merge();
  MutexLock lock(mutex_);
  collectors_[name] = {collector, domains[0]};
  for (auto& [known, entry] : tables_) entry.domain = entry.domain->Root().shared_from_this();
  for (auto& [known, entry] : collectors_) entry.domain = entry.domain->Root().shared_from_this();
  return collector;
}

Status Catalog::DeleteTable(const std::string& name) {
  FOREBAY_ASSIGN(const DomainPtr domain, DomainOfTable(name));
  const DomainLock entered({domain});
  FOREBAY_ASSIGN(const std::shared_ptr<Table> table, FindTable(name));
  FOREBAY_TRY(table->Named(table->feeders().CheckDeletion()));
  table->Close();
  declared_.mutable_tables()->erase(name);
  MutexLock lock(mutex_);
  tables_.erase(name);
  ++deletions_;
  return OkStatus();
}

Status Catalog::DeleteCollector(const std::string& name) {
  FOREBAY_ASSIGN(const DomainPtr domain, DomainOfCollector(name));
  const DomainLock entered({domain});
  FOREBAY_ASSIGN(const std::shared_ptr<Collector> collector, FindCollector(name));
  collector->Close();
  declared_.mutable_collectors()->erase(name);
  MutexLock lock(mutex_);
  collectors_.erase(name);
  ++deletions_;
  return OkStatus();
}

void Catalog::Clear() {
  const DomainLock entered(Domains());
  // Destroyed once the lock is free, and the collectors first.
  Entries<Table> tables;
  Entries<Collector> collectors;
  dedup_cache_.Clear();
  declared_.Clear();
  MutexLock lock(mutex_);
  tables.swap(tables_);
  collectors.swap(collectors_);
}

}  // namespace forebay::server
