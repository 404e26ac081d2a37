#pragma once

#include <functional>
#include <optional>

#include "forebay/v1/worker.pb.h"
#include "worker/stepper.h"

namespace forebay {

// Resets the envs and runs the order's episodes, a fixed number in each env. `wanted` is asked
// before every step; if it says no, the result is empty.
StatusOr<std::optional<v1::EvaluationReport>> Evaluate(Stepper& stepper,
                                                       const v1::EvaluationOrder& order,
                                                       const std::function<bool()>& wanted);

}  // namespace forebay
