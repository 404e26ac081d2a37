#include "worker/action_mask.h"

#include <algorithm>
#include <numbers>
#include <numeric>

#include "core/data/columns.h"
#include "core/device/convert.h"
#include "core/util/text.h"

namespace forebay {
namespace {

// The columns named `name` or "name/...", with "name/2" before "name/10".
std::vector<size_t> ColumnsBelow(const Schema& schema, const std::string& name) {
  std::vector<size_t> found;
  for (size_t i = 0; i < schema.size(); ++i) {
    if (schema[i].name == name || schema[i].name.starts_with(name + "/")) found.push_back(i);
  }
  std::sort(found.begin(), found.end(), [&](size_t a, size_t b) {
    return std::pair(schema[a].name.size(), schema[a].name) <
           std::pair(schema[b].name.size(), schema[b].name);
  });
  return found;
}

}  // namespace

StatusOr<ActionMask> ActionMask::Create(const Batch& masks, const std::string& root,
                                        const std::vector<ActionSpace>& spaces) {
  ActionMask mask;
  mask.masks_ = masks;
  std::vector<size_t> unused = ColumnsBelow(masks.schema(), root);
  for (size_t action = 0; action < spaces.size(); ++action) {
    const ActionSpace& space = spaces[action];
    const std::string name =
        root + space.column.name.substr(std::string_view(column::kAction).size());
    Part part = {action, space, ColumnsBelow(masks.schema(), name)};
    int64_t values = 0;
    for (const size_t index : part.columns) {
      values += masks.schema()[index].elements();
      std::erase(unused, index);
    }
    if (part.columns.empty() || IsFloat(space.column.dtype)) continue;
    const int64_t elements = space.column.elements();
    const double choices = std::accumulate(space.high.begin(), space.high.end(), 0.0) -
                           std::accumulate(space.low.begin(), space.low.end(), 0.0) +
                           static_cast<double>(elements);
    part.one_value_an_element = values == elements && choices == 2 * static_cast<double>(elements);
    if (!part.one_value_an_element && static_cast<double>(values) != choices) {
      return Invalid(
          "{} has {} values, but {} has {} choices. Random actions keep to the mask, so give it "
          "one value for each choice, or another name",
          Quote(name), values, Quote(space.column.name), choices);
    }
    mask.parts_.push_back(std::move(part));
  }
  if (!unused.empty()) {
    return Invalid(
        "{} matches no part of the action. Random actions keep to the mask, so nest it as the "
        "action is nested, or give it another name",
        Quote(masks.schema()[unused[0]].name));
  }
  return mask;
}

Status ActionMask::Apply(Random& random, Arrays actions, std::span<double> log_probs) {
  for (const Part& part : parts_) {
    for (int64_t env = 0; env < masks_.rows(); ++env) {
      FOREBAY_TRY(Read(part, env));
      const double gain =
          Draw(part, random, actions[part.action] + env * part.space.column.bytes());
      if (!log_probs.empty()) log_probs[env] += gain;
    }
  }
  return OkStatus();
}

Status ActionMask::Read(const Part& part, int64_t env) {
  values_.clear();
  for (const size_t index : part.columns) {
    const Column& source = masks_.schema()[index];
    const std::byte* next = masks_.data(index) + env * source.bytes();
    for (int64_t i = 0; i < source.elements(); ++i, next += SizeOf(source.dtype)) {
      double value = 0;
      convert::Convert(next, source.dtype, reinterpret_cast<std::byte*>(&value), DType::kFloat64);
      // A mask that is added to logits has 0 for a legal action, and would be read backwards.
      if (value != 0 && value != 1 && (value != 2 || !part.one_value_an_element)) {
        return Invalid("{} holds {}; it must have 1 for a legal action and 0 for an illegal one",
                       Quote(source.name), value);
      }
      values_.push_back(value);
    }
  }
  return OkStatus();
}

double ActionMask::Draw(const Part& part, Random& random, std::byte* action) const {
  const ActionSpace& space = part.space;
  auto first = values_.begin();
  double gain = 0;
  for (size_t i = 0; i < space.low.size(); ++i, action += SizeOf(space.column.dtype)) {
    double value = space.low[i];
    if (part.one_value_an_element) {
      if (values_[i] == 2) continue;
      value += values_[i];
      gain += std::numbers::ln2;
    } else {
      const auto begin = first;
      first += static_cast<int64_t>(space.high[i] - space.low[i]) + 1;
      const int64_t legal = std::count(begin, first, 1.0);
      if (legal == 0) continue;
      gain += std::log(static_cast<double>(first - begin) / static_cast<double>(legal));
      auto chosen = std::find(begin, first, 1.0);
      for (int64_t skip = random.Below(legal); skip > 0; --skip) {
        chosen = std::find(chosen + 1, first, 1.0);
      }
      value += static_cast<double>(chosen - begin);
    }
    convert::Convert(reinterpret_cast<const std::byte*>(&value), DType::kFloat64, action,
                     space.column.dtype);
  }
  return gain;
}

}  // namespace forebay
