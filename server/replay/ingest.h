#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/batch.h"

namespace forebay::server {

// One write to a table.
struct Incoming {
  // On the host, with one axis.
  Batch frames;
  // Only frames of one source are linked.
  uint64_t source = 0;
  // The rest have a value for each frame, or none.
  std::vector<double> priorities;
  // Where each was along the writer's leading axes. They stand in for missing trajectory ids.
  std::vector<int64_t> lanes;
  // Set where the next frame of the lane or trajectory is not the next step.
  std::vector<bool> cuts;
  // They came out of a sample, so being first in a lane does not make one an episode's start.
  bool sampled = false;
  // Frames that came before them may have been lost in a crash.
  bool after_crash = false;
  // Where the writer had them, as the daemon numbers its devices.
  Device origin;
};

// Whether a table keeps a column of that name.
bool IsStored(const Column& c);

uint64_t SourceOfCollector(const std::string& name);

// Turns a writer's host batch of any rank into what a table stores: its real frames in row-major
// order, without the mask, cut and sample columns, and with the reward, the flags and the
// collector's columns in their fixed dtypes and shapes. The arguments are ExtendRequest's.
StatusOr<Incoming> Ingest(const Batch& batch, const std::string& writer = "",
                          std::span<const double> priorities = {});

// The checked values of the column "priority". Empty if there is none.
StatusOr<std::vector<double>> PrioritiesIn(const Batch& frames);

}  // namespace forebay::server
