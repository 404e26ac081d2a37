#include "worker/actions.h"

#include <algorithm>
#include <numbers>

#include "core/data/columns.h"
#include "core/device/convert.h"
#include "core/util/text.h"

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

double LogDensityOfReal(double low, double high, double value) {
  // An element that has one possible value is certain.
  if (low == high) return 0;
  if (std::isfinite(low) && std::isfinite(high))
    return -std::log(high / 2 - low / 2) - std::numbers::ln2;
  if (!std::isfinite(low) && !std::isfinite(high))
    return -(value * value + std::log(2 * std::numbers::pi)) / 2;
  return std::isfinite(low) ? low - value : value - high;
}

// Whole numbers are kept to the range in which a double holds every one.
constexpr double kExact = 0x1p53;

double DrawWhole(double low, double high, Random& random) {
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

double LogProbOfDraw(const ActionSpace& space, const std::byte* action) {
  const DType dtype = space.column.dtype;
  double sum = 0;
  for (size_t i = 0; i < space.low.size(); ++i, action += SizeOf(dtype)) {
    if (IsFloat(dtype)) {
      sum += LogDensityOfReal(space.low[i], space.high[i], convert::LoadFloat(action, dtype));
    } else {
      sum -= std::log1p(std::clamp(space.high[i], -kExact, kExact) -
                        std::clamp(space.low[i], -kExact, kExact));
    }
  }
  return sum;
}

Status CheckFinite(const ActionSpace& space, int64_t envs, const std::byte* actions) {
  const DType dtype = space.column.dtype;
  if (!IsFloat(dtype)) return OkStatus();
  const int64_t size = SizeOf(dtype);
  const int64_t count = envs * space.column.elements();
  for (int64_t i = 0; i < count; ++i) {
    if (std::isfinite(convert::LoadFloat(actions + i * size, dtype))) continue;
    return Invalid(
        "the policy's {} for env {} is NaN or infinite; check its weights and the observations",
        Quote(space.column.name), i / space.column.elements());
  }
  return OkStatus();
}

}  // namespace forebay
