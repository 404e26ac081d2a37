#include "cli/status_text.h"

#include <array>
#include <ctime>

#include "core/util/text.h"

namespace forebay::cli {

std::string CheckpointText(const v1::CheckpointInfo& checkpoint) {
  const auto moment = static_cast<std::time_t>(checkpoint.time());
  std::tm parts = {};
  std::array<char, 64> when = {};
  gmtime_r(&moment, &parts);
  std::strftime(when.data(), when.size(), "%F %T UTC", &parts);
  return fmt::format("checkpoint {} of {}: {}, {}, at {}", checkpoint.number(), when.data(),
                     FormatBytes(static_cast<double>(checkpoint.bytes())),
                     checkpoint.seconds() > 0
                         ? fmt::format("written in {:.2f} s", checkpoint.seconds())
                         : "restored",
                     Printable(checkpoint.path()));
}

std::string CheckpointsText(const v1::CheckpointStatus& checkpoints) {
  std::string text =
      fmt::format("checkpoints in {}: {} written, {} failed{}\n  {}\n",
                  Quote(checkpoints.state_dir()), checkpoints.written(), checkpoints.failed(),
                  checkpoints.in_progress() ? ", one in progress" : "",
                  checkpoints.has_last() ? "newest: " + CheckpointText(checkpoints.last())
                                         : "none on disk yet");
  if (!checkpoints.error().empty()) {
    text += fmt::format("  the last attempt failed: {}\n", Printable(checkpoints.error()));
  }
  for (const std::string& warning : checkpoints.restore_warnings()) {
    text += fmt::format("  warning from the restore: {}\n", Printable(warning));
  }
  return text;
}

}  // namespace forebay::cli
