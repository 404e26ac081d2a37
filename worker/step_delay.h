#pragma once

#include "worker/step_frames.h"
#include "worker/step_note.h"

namespace forebay {

// Holds each step back until the next one is known, for an env that lacks final observations.
// A truncated frame cannot be bootstrapped from without one, so it is dropped, and the frame before
// it ends the episode instead.
class StepDelay {
 public:
  // Keeps a copy of `frames`, of shape [envs], in place of any step that it held.
  Status Hold(const StepFrames& frames, StepNote note);
  // Moves the held step to released() and returns its note, then holds `frames`, the step after it.
  StatusOr<StepNote> Shift(const StepFrames& frames, StepNote note);

  const StepFrames& released() const { return released_; }

 private:
  StepFrames held_, released_;
  StepNote held_note_;
};

}  // namespace forebay
