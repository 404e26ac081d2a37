#pragma once

#include <map>
#include <memory>
#include <string>

#include "core/batch.h"

namespace forebay::server {

// One published version. Versions that changed only numbers share their tensors.
struct Weights {
  int64_t version = 0;
  // Null until tensors are published.
  std::shared_ptr<const Batch> tensors;
  std::map<std::string, double> params;
};

using WeightsPtr = std::shared_ptr<const Weights>;

}  // namespace forebay::server
