#include "worker/backlog.h"

#include <algorithm>
#include <utility>

namespace forebay {

void Backlog::Add(v1::WorkRequest message) {
  if (message.has_ready()) {
    ready_ = std::move(message);
  } else if (message.has_goodbye()) {
    goodbye_ = std::move(message);
  } else if (!message.progress().chunks().empty()) {
    // These answer orders, which end with their stream.
    message.mutable_progress()->clear_stop_answered();
    message.mutable_progress()->clear_evaluation();
    int64_t end = steps_.empty() ? confirmed_ : steps_.back().end;
    for (const v1::Chunk& chunk : message.progress().chunks()) end += chunk.policy_versions_size();
    steps_.push_back({std::move(message), end});
  }
}

void Backlog::Confirm(int64_t steps) {
  for (; steps_.size() > resend_steps_ && steps_.front().end <= steps; steps_.pop_front()) {
    confirmed_ = steps_.front().end;
  }
}

bool Backlog::Rewind(int64_t steps) {
  resend_steps_ = 0;
  Confirm(steps);
  resend_ready_ = ready_.has_value();
  resend_steps_ = steps_.size();
  resend_goodbye_ = goodbye_.has_value();
  const auto was_on_gpu = [](const Steps& sent) {
    return !sent.message.progress().chunks(0).gpu_columns().empty();
  };
  return confirmed_ == steps && std::ranges::none_of(steps_, was_on_gpu);
}

void Backlog::Restart() {
  steps_.clear();
  Rewind(confirmed_ = 0);
}

const v1::WorkRequest* Backlog::NextToResend() {
  if (std::exchange(resend_ready_, false)) return &*ready_;
  if (resend_steps_ > 0) return &steps_[steps_.size() - resend_steps_--].message;
  return std::exchange(resend_goodbye_, false) ? &*goodbye_ : nullptr;
}

}  // namespace forebay
