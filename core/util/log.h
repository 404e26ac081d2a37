#pragma once

#include <cstdint>
#include <string_view>

namespace forebay {

// Timestamped lines on standard error. Thread-safe. Control characters are escaped.
void LogInfo(std::string_view message);
void LogWarning(std::string_view message);
// `line` as it is, in order with those above.
void LogVerbatim(std::string_view line);

// From now on logging never blocks: a thread writes the lines, and those that find 256 KiB waiting
// are dropped and counted. For a process that does not fork. Call it once, and after blocking the
// signals that the thread must not get.
void LogInBackground();
// Waits for that thread to write what is waiting, for at most a second. Call it before exiting.
void FlushLog();
int64_t DroppedLogLines();

}  // namespace forebay
