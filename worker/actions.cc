#include "worker/actions.h"

#include <algorithm>

#include "core/columns.h"
#include "core/device/convert.h"

namespace forebay {
namespace {

// Along an unbounded side it draws as Gymnasium's Box does.
double DrawReal(double low, double high, Random& random) {
  if (std::isfinite(low) && std::isfinite(high)) {
    // As a weighted sum, since high - low can overflow.
    const double share = random.Uniform();
    return std::clamp((1 - share) * low + share * high, low, high);
  }
  if (!std::isfinite(low) && !std::isfinite(high)) return random.Normal();
  const double distance = -std::log(1 - random.Uniform());
  return std::isfinite(low) ? low + distance : high - distance;
}

// Kept to the range in which a double holds every whole number.
double DrawWhole(double low, double high, Random& random) {
  constexpr double kExact = 0x1p53;
  const auto first = static_cast<int64_t>(std::clamp(low, -kExact, kExact));
  const auto last = static_cast<int64_t>(std::clamp(high, -kExact, kExact));
  return static_cast<double>(first + random.Below(last - first + 1));
}

}  // namespace

ActionSpace ActionSpace::Discrete(int64_t choices) {
  return {{column::kAction, DType::kInt64, {}}, {0}, {static_cast<double>(choices - 1)}};
}

ActionSpace ActionSpace::Box(std::vector<double> low, std::vector<double> high) {
  return {{column::kAction, DType::kFloat32, {std::ssize(low)}}, std::move(low), std::move(high)};
}

void DrawActions(const ActionSpace& space, int64_t envs, Random& random, std::byte* actions) {
  const DType dtype = space.column.dtype;
  const auto draw = IsFloat(dtype) ? DrawReal : DrawWhole;
  for (int64_t env = 0; env < envs; ++env) {
    for (size_t i = 0; i < space.low.size(); ++i, actions += SizeOf(dtype)) {
      const double value = draw(space.low[i], space.high[i], random);
      convert::Convert(reinterpret_cast<const std::byte*>(&value), DType::kFloat64, actions, dtype);
    }
  }
}

}  // namespace forebay
