#include "worker/warm_up.h"

#include <algorithm>
#include <cmath>

#include "core/columns.h"
#include "core/device/convert.h"

namespace forebay {
namespace {

bool IsWholeLogProb(const Column& output) {
  constexpr std::string_view kNames[] = {column::kLogProb, "sample_log_prob", "log_prob", "logprob",
                                         "logp"};
  return IsFloat(output.dtype) && output.elements() == 1 &&
         std::find(std::begin(kNames), std::end(kNames), output.name) != std::end(kNames);
}

bool DescribesTheAction(const Column& output) {
  // A recurrent policy's input is a fact, whatever its parts are called.
  if (output.name.starts_with("state/")) return false;
  const std::string_view last = std::string_view(output.name).substr(output.name.rfind('/') + 1);
  const auto has = [&](std::string_view part) {
    return output.name.find(part) != output.name.npos;
  };
  return has("log_p") || has("logp") || last.starts_with("chosen_") || last.ends_with("_action");
}

}  // namespace

ActionOutputs::ActionOutputs(Batch extras) : extras_(std::move(extras)) {
  for (size_t i = 0; i < extras_.schema().size(); ++i) {
    const Column& output = extras_.schema()[i];
    if (IsWholeLogProb(output)) {
      log_probs_.push_back(i);
    } else if (DescribesTheAction(output) &&
               (IsFloat(output.dtype) || convert::IsSigned(output.dtype))) {
      unknown_.push_back(i);
    }
  }
}

void ActionOutputs::Replace(std::span<const double> log_probs) const {
  for (const size_t index : log_probs_) {
    const DType dtype = extras_.schema()[index].dtype;
    for (int64_t env = 0; env < extras_.rows(); ++env) {
      convert::StoreFloat(extras_.data(index) + env * SizeOf(dtype), dtype, log_probs[env]);
    }
  }
  for (const size_t index : unknown_) {
    const DType dtype = extras_.schema()[index].dtype;
    for (int64_t at = 0; at < extras_.bytes(index); at += SizeOf(dtype)) {
      convert::StoreScaled(extras_.data(index) + at, dtype, IsFloat(dtype) ? NAN : -1);
    }
  }
}

}  // namespace forebay
