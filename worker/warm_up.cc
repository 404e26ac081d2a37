#include "worker/warm_up.h"

#include <cmath>

#include "core/data/columns.h"
#include "core/device/convert.h"

namespace forebay {
namespace {

std::string_view LastPartOf(std::string_view name) { return name.substr(name.rfind('/') + 1); }

// A recurrent policy's input, or what it remembers of earlier steps.
bool IsAboutThePast(std::string_view name) {
  const std::string_view last = LastPartOf(name);
  return name.starts_with("state/") || last.starts_with("prev_") || last.starts_with("previous_") ||
         last.starts_with("last_");
}

bool IsLogProb(const Column& output) {
  return !IsAboutThePast(output.name) && (output.name.find("log_p") != std::string::npos ||
                                          output.name.find("logp") != std::string::npos);
}

// Such as "move_log_prob" or "log_prob/aim", which may be about one part of the action.
bool IsQualifiedLogProb(const Column& output) {
  std::string_view name = output.name;
  if (!IsLogProb(output) || name == column::kLogProb || name == "sample_log_prob") return false;
  if (!name.starts_with("log_p") && !name.starts_with("logp")) return true;
  name.remove_prefix(std::string_view("logp").size());
  return name.find_first_not_of("abcdefghijklmnopqrstuvwxyz") != std::string_view::npos;
}

bool DescribesTheAction(const Column& output) {
  const std::string_view last = LastPartOf(output.name);
  return IsLogProb(output) || (!IsAboutThePast(output.name) &&
                               (last.starts_with("chosen_") || last.ends_with("_action")));
}

}  // namespace

ActionOutputs::ActionOutputs(Batch extras) : extras_(std::move(extras)) {
  const Schema& schema = extras_.schema();
  int qualified = 0;
  for (size_t i = 0; i < schema.size(); ++i) qualified += IsQualifiedLogProb(schema[i]) ? 1 : 0;
  // The whole action's value in each part's place would count it several times in their sum.
  const bool has_parts = qualified > 1;
  for (size_t i = 0; i < schema.size(); ++i) {
    const Column& output = schema[i];
    if (IsLogProb(output) && IsFloat(output.dtype) && output.elements() == 1 &&
        !(has_parts && IsQualifiedLogProb(output))) {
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
