#pragma once

#include <map>
#include <memory>
#include <string>

#include "core/batch.h"
#include "server/runtime/memory_budget.h"

namespace forebay::server {

// One published version. Versions that changed only numbers share their tensors.
struct Weights {
  int64_t version = 0;
  // Null until tensors are published.
  std::shared_ptr<const Batch> tensors;
  std::map<std::string, double> params;
};

// Counts published tensors against memory_limit for as long as anyone holds the result.
inline StatusOr<std::shared_ptr<const Batch>> WithinBudget(Batch tensors, MemoryBudget& budget) {
  FOREBAY_ASSIGN(MemoryBudget::Share share,
                 budget.Take("a set of weights", static_cast<double>(tensors.bytes())));
  const auto both =
      std::make_shared<std::pair<Batch, MemoryBudget::Share>>(std::move(tensors), std::move(share));
  return std::shared_ptr<const Batch>(both, &both->first);
}

using WeightsPtr = std::shared_ptr<const Weights>;

}  // namespace forebay::server
