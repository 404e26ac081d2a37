#include "core/log.h"

#include <memory>

#include "core/printable.h"
#include "spdlog/logger.h"
#include "spdlog/sinks/stdout_sinks.h"

namespace forebay {
namespace {

void Log(spdlog::level::level_enum level, std::string_view message) {
  // Not spdlog's default logger, which belongs to the program that links this library.
  static auto* const logger =
      new spdlog::logger("forebay", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger->log(level, spdlog::string_view_t(Printable(message, kIndentedLine)));
}

}  // namespace

void LogInfo(std::string_view message) { Log(spdlog::level::info, message); }
void LogWarning(std::string_view message) { Log(spdlog::level::warn, message); }

}  // namespace forebay
