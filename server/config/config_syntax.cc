#include "server/config/config_syntax.h"

#include <sstream>

#include "absl/strings/ascii.h"
#include "core/util/quantities.h"
#include "core/util/text.h"
#include "core/wire/option_values.h"

namespace forebay::server {
namespace {

std::string TypedLine(std::string_view text, size_t line_number) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  std::istringstream lines{std::string(text)};
  std::string line;
  for (size_t i = 0; i < line_number; ++i) std::getline(lines, line);
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

// What would still be wrong with a value that begins with a digit, were it in quotes.
Status FaultOnceQuoted(const TypedSetting& setting) {
  const OptionUnit unit = UnitOfOption(setting.key);
  if (unit == OptionUnit::kBytes) return ParseBytes(setting.value).status();
  if (unit == OptionUnit::kSeconds) return ParseSeconds(setting.value).status();
  const bool address = setting.value.find(':') != std::string::npos;
  return address ? OkStatus() : ParseNumber<double>(setting.value).status();
}

std::optional<std::string> ExplainBareValue(const TypedSetting& setting) {
  const std::string& value = setting.value;
  const std::string key = Printable(Abridge(setting.key, 100));
  // A value that TOML allows is not the fault, as when its key is given twice.
  if (value.empty() || ParseNumber<double>(value).ok()) return std::nullopt;
  for (const char* word : {"true", "false", "inf", "nan"}) {
    if (absl::AsciiStrToLower(value) != word) continue;
    if (value == word) return std::nullopt;
    return fmt::format("{} is {}: write {}", key, value, word);
  }
  if (absl::ascii_isdigit(value.front())) {
    const Status fault = FaultOnceQuoted(setting);
    return fmt::format("{} is {}: {}", key, Printable(Abridge(value, 100)),
                       fault.ok() ? "put it in quotes, as " + Quote(value) : MessageOf(fault));
  }
  // The value is not shown, since it may be a token.
  if (value.find_first_of("\"'[{+-") == 0 || value.starts_with("\u00a0")) return std::nullopt;
  return fmt::format("put the value of {} in straight quotes, as \"text\"", key);
}

}  // namespace

TypedSetting SettingOnLine(std::string_view text, size_t line_number) {
  std::string line = TypedLine(text, line_number);
  line = line.substr(0, line.find('#'));
  const size_t equals = line.find('=');
  if (equals == std::string::npos) return {};
  return {std::string(absl::StripAsciiWhitespace(line.substr(0, equals))),
          std::string(absl::StripAsciiWhitespace(line.substr(equals + 1)))};
}

std::optional<std::string> ExplainSyntaxError(std::string_view text, size_t line_number) {
  const std::string line = TypedLine(text, line_number);
  if (line.find('\r') != std::string::npos) {
    return "a line ends in CR alone; save the file with LF or CRLF";
  }
  return ExplainBareValue(SettingOnLine(text, line_number));
}

}  // namespace forebay::server
