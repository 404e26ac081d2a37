#include "server/metrics/baseline.h"

namespace forebay::server {

CounterBaseline::CounterBaseline(const Catalog& catalog) : catalog_(catalog) {
  for (const auto& [name, table] : catalog.tables()) tables_[name] = table;
  for (const auto& [name, collector] : catalog.collectors()) collectors_[name] = collector;
  catalog.Describe(status_);
}

v1::ServerStatus CounterBaseline::Remaining() const {
  const auto keep = [this](const auto& described, const auto& then, auto& kept) {
    for (const auto& item : described) {
      if (catalog_.Contains(item.name(), then.at(item.name()))) *kept.Add() = item;
    }
  };
  v1::ServerStatus remaining;
  keep(status_.tables(), tables_, *remaining.mutable_tables());
  keep(status_.collectors(), collectors_, *remaining.mutable_collectors());
  return remaining;
}

}  // namespace forebay::server
