#pragma once

#include <string>

#include "forebay/v1/status.pb.h"

// Words checkpoints for a terminal.
namespace forebay::cli {

// One line, without its break.
std::string CheckpointText(const v1::CheckpointInfo& checkpoint);
// Whole lines.
std::string CheckpointsText(const v1::CheckpointStatus& checkpoints);

}  // namespace forebay::cli
