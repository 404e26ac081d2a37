#include "server/metrics/baseline.h"

namespace forebay::server {

CounterBaseline::CounterBaseline(const Catalog& catalog)
    : catalog_(catalog),
      tables_(catalog.tables().begin(), catalog.tables().end()),
      collectors_(catalog.collectors().begin(), catalog.collectors().end()) {
  catalog.Describe(status_);
}

v1::ServerStatus CounterBaseline::Remaining() const {
  const auto keep = [](const auto& described, const auto& then, const auto& now, auto& kept) {
    for (const auto& item : described) {
      const auto found = now.find(item.name());
      if (found != now.end() && found->second == then.at(item.name()).lock()) *kept.Add() = item;
    }
  };
  v1::ServerStatus remaining;
  keep(status_.tables(), tables_, catalog_.tables(), *remaining.mutable_tables());
  keep(status_.collectors(), collectors_, catalog_.collectors(), *remaining.mutable_collectors());
  return remaining;
}

}  // namespace forebay::server
