#include "core/util/log.h"

#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <deque>
#include <memory>
#include <string>
#include <thread>

#include "core/util/mutex.h"
#include "core/util/printable.h"
#include "fmt/format.h"
#include "spdlog/logger.h"
#include "spdlog/sinks/base_sink.h"

namespace forebay {
namespace {

// Not through stdio, whose lock a blocked write would hold.
void WriteToStderr(std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd writable = {.fd = STDERR_FILENO, .events = POLLOUT};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return;
    }
  }
}

// Lines on their way to standard error. It is never destroyed, since its thread may be blocked in a
// write when the process ends. Thread-safe.
class LogQueue {
 public:
  LogQueue() {
    std::thread([this] { Run(); }).detach();
  }

  void Add(std::string line) {
    constexpr size_t kMaxBytes = 256 << 10;
    MutexLock lock(mutex_);
    if (bytes_ >= kMaxBytes) {
      ++dropped_;
      ++lines_.back().dropped_after;
      return;
    }
    bytes_ += line.size();
    lines_.push_back({std::move(line)});
    mutex_.Notify();
  }

  void Flush() {
    MutexLock lock(mutex_);
    const Time give_up = Clock::now() + std::chrono::seconds(1);
    while ((writing_ || !lines_.empty()) && mutex_.Wait(give_up)) {
    }
  }

  int64_t dropped() {
    MutexLock lock(mutex_);
    return dropped_;
  }

 private:
  struct Line {
    std::string text;
    int64_t dropped_after = 0;
  };

  [[noreturn]] void Run() {
    for (;;) {
      const Line line = Take();
      WriteToStderr(line.text);
      if (line.dropped_after == 0) continue;
      WriteToStderr(fmt::format("forebay: {} lines are missing here, since the log was not read\n",
                                line.dropped_after));
    }
  }

  Line Take() {
    MutexLock lock(mutex_);
    writing_ = false;
    mutex_.Notify();
    while (lines_.empty()) mutex_.Wait();
    writing_ = true;
    Line line = std::move(lines_.front());
    lines_.pop_front();
    bytes_ -= line.text.size();
    return line;
  }

  Mutex mutex_;
  std::deque<Line> lines_ ABSL_GUARDED_BY(mutex_);
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t dropped_ ABSL_GUARDED_BY(mutex_) = 0;
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
};

// Null while callers write their own lines.
std::atomic<LogQueue*> log_queue = nullptr;

void EmitLogText(std::string text) {
  if (LogQueue* const queue = log_queue) return queue->Add(std::move(text));
  WriteToStderr(text);
}

class LogSink final : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    EmitLogText({line.data(), line.size()});
  }
  void flush_() override {}
};

void Log(spdlog::level::level_enum level, std::string_view message) {
  // Not spdlog's default logger, which belongs to the program that links this library.
  static auto* const logger = new spdlog::logger("forebay", std::make_shared<LogSink>());
  logger->log(level, spdlog::string_view_t(Printable(message, kIndentedLine)));
}

}  // namespace

void LogInfo(std::string_view message) { Log(spdlog::level::info, message); }
void LogWarning(std::string_view message) { Log(spdlog::level::warn, message); }
void LogVerbatim(std::string_view line) { EmitLogText(std::string(line) + "\n"); }

void LogInBackground() { log_queue = new LogQueue; }

void FlushLog() {
  if (LogQueue* const queue = log_queue) queue->Flush();
}

int64_t DroppedLogLines() {
  LogQueue* const queue = log_queue;
  return queue == nullptr ? 0 : queue->dropped();
}

}  // namespace forebay
