#include "core/util/quantities.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"

namespace forebay {
namespace {

constexpr char kHowToWriteASize[] =
    "write a size such as \"512 MB\" or \"2 GiB\", in B, kB, MB, GB, TB, KiB, MiB, GiB or TiB";
constexpr char kHowToWriteADuration[] =
    "write a duration such as \"30s\" or \"1h30m\", in us, ms, s, min or h";

// The powers of 1000 and of 1024, from the first.
constexpr std::string_view kSizePrefixes = "kmgt";

// `unit` is in lower case.
std::optional<int64_t> BytesPer(std::string_view unit) {
  if (unit == "b" || unit == "byte" || unit == "bytes") return 1;
  const size_t power = unit.empty() ? std::string_view::npos : kSizePrefixes.find(unit.front());
  if (power == std::string_view::npos) return std::nullopt;
  unit.remove_prefix(1);
  if (unit != "b" && unit != "ib" && unit != "i") return std::nullopt;
  int64_t bytes = 1;
  for (size_t i = 0; i <= power; ++i) bytes *= unit == "b" ? 1000 : 1024;
  return bytes;
}

// Abseil's name for a unit of time in lower case.
std::optional<std::string_view> AbseilTimeUnit(std::string_view unit) {
  constexpr std::pair<std::string_view, std::string_view> kNames[] = {
      {"ns", "ns"}, {"us", "us"}, {"ms", "ms"},    {"msec", "ms"}, {"millisecond", "ms"},
      {"s", "s"},   {"sec", "s"}, {"second", "s"}, {"m", "m"},     {"min", "m"},
      {"h", "h"},   {"hr", "h"},  {"hour", "h"},   {"minute", "m"}};
  for (const auto& [name, short_name] : kNames) {
    const bool plural = !name.ends_with('s') && unit == std::string(name) + "s";
    if (unit == name || plural) return short_name;
  }
  return std::nullopt;
}

// Without the spaces around it and the underscores between its digits.
std::string TidyQuantity(std::string_view typed) {
  // Text pasted from a page has no-break spaces before its units.
  std::string text = absl::StrReplaceAll(
      std::string(typed), {{"\u00a0", " "}, {"\u202f", " "}, {"\u00b5", "u"}, {"\u03bc", "u"}});
  absl::RemoveExtraAsciiWhitespace(&text);
  std::string tidy;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool between_digits = i > 0 && absl::ascii_isdigit(text[i - 1]) && i + 1 < text.size() &&
                                absl::ascii_isdigit(text[i + 1]);
    if (!between_digits || text[i] != '_') tidy += text[i];
  }
  return tidy;
}

Status RefuseComma(std::string_view text) {
  const size_t comma = text.find(',');
  if (comma == std::string_view::npos || text.find_first_of("0123456789", comma) != comma + 1) {
    return OkStatus();
  }
  return Invalid(
      "a comma could mark decimals or thousands; write decimals as 1.5 and thousands as 1500");
}

// Nothing unless all of `text` is a finite number that fits.
template <typename Number>
std::optional<Number> ReadNumeral(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number number = 0;
  const char* const end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, number);
  if (error != std::errc() || rest != end || !std::isfinite(number)) return std::nullopt;
  return number;
}

// Splits "1.5 GB" before the letters that it ends with.
std::pair<std::string, std::string> SplitOffUnit(const std::string& text) {
  size_t start = text.size();
  while (start > 0 && absl::ascii_isalpha(text[start - 1])) --start;
  std::string numeral = text.substr(0, start);
  absl::StripTrailingAsciiWhitespace(&numeral);
  return {numeral, text.substr(start)};
}

// Rewrites "1 hour 30 min" as "1h30m". Every number needs a unit, or "1 5s" would become "15s".
std::optional<std::string> SpellForAbseil(std::string_view text) {
  const auto take = [&text](std::string_view characters) {
    const std::string_view taken = text.substr(0, text.find_first_not_of(characters));
    text.remove_prefix(taken.size());
    if (text.starts_with(' ')) text.remove_prefix(1);
    return taken;
  };
  std::string spelt;
  while (!text.empty()) {
    const std::string_view numeral = take("0123456789.");
    const std::optional<std::string_view> unit = AbseilTimeUnit(take("abcdefghijklmnopqrstuvwxyz"));
    if (!unit || !ReadNumeral<double>(numeral)) return std::nullopt;
    spelt.append(numeral).append(*unit);
  }
  return spelt;
}

}  // namespace

bool PointMayMarkThousands(std::string_view numeral) {
  const size_t point = numeral.find('.');
  return point >= 1 && point <= 3 && numeral.size() == point + 4 && numeral.front() != '0' &&
         numeral.find_first_not_of("0123456789.") == std::string_view::npos;
}

template <typename Number>
StatusOr<Number> ParseNumber(std::string_view text) {
  FOREBAY_TRY(RefuseComma(text));
  const std::string numeral = TidyQuantity(text);
  if (const std::optional<Number> exact = ReadNumeral<Number>(numeral)) return *exact;
  if constexpr (std::is_integral_v<Number>) {
    if (const std::optional<double> real = ReadNumeral<double>(numeral)) {
      using Limits = std::numeric_limits<Number>;
      if (PointMayMarkThousands(numeral)) {
        return Invalid(
            "the point could mark decimals or thousands; write a whole number without it");
      }
      // From 2^53 on, the double may not be the number that was written.
      const double bound = std::min(0x1p53 - 1, static_cast<double>(Limits::max()));
      const double least = std::max(-bound - 1, static_cast<double>(Limits::min()));
      if (*real == std::floor(*real) && *real >= least && *real <= bound) {
        return static_cast<Number>(*real);
      }
      return Invalid("write a whole number from {} to {}, in digits", Limits::min(), Limits::max());
    }
  }
  return Invalid("write a plain number such as 1000, with no unit");
}

template StatusOr<int32_t> ParseNumber(std::string_view);
template StatusOr<int64_t> ParseNumber(std::string_view);
template StatusOr<uint64_t> ParseNumber(std::string_view);
template StatusOr<double> ParseNumber(std::string_view);

StatusOr<int64_t> ParseBytes(std::string_view text) {
  FOREBAY_TRY(RefuseComma(text));
  const std::string tidy = TidyQuantity(text);
  const auto [numeral, typed_unit] = SplitOffUnit(tidy);
  const std::string unit = absl::AsciiStrToLower(typed_unit);
  const std::optional<double> count = ReadNumeral<double>(numeral);
  if (!count) return Invalid("{}", kHowToWriteASize);
  if (*count < 0) return Invalid("a size cannot be negative");
  // Docker takes 2g for 2 GiB, and Kubernetes takes 2G for 2 GB.
  if (unit.size() == 1 && kSizePrefixes.find(unit) != std::string_view::npos) {
    return Invalid("the unit could count in 1000s or 1024s; write \"{0} {1}B\" or \"{0} {1}iB\"",
                   numeral, absl::AsciiStrToUpper(unit));
  }
  const std::optional<int64_t> scale = unit.empty() ? 1 : BytesPer(unit);
  if (!scale) {
    return Invalid("{}{}", AbseilTimeUnit(unit) ? "that is a duration; " : "", kHowToWriteASize);
  }
  const double bytes = *count * static_cast<double>(*scale);
  if (bytes >= 0x1p63) return Invalid("that is too large; a size must be under 2^63 bytes");
  if (*scale == 1) return ParseNumber<int64_t>(numeral);
  if (bytes > 0 && bytes < 1) return Invalid("that is less than a byte; use a larger unit");
  return std::llround(bytes);
}

StatusOr<double> ParseSeconds(std::string_view text) {
  FOREBAY_TRY(RefuseComma(text));
  const std::string tidy = TidyQuantity(text);
  if (const std::optional<double> seconds = ReadNumeral<double>(tidy)) return *seconds;
  if (tidy.starts_with('-')) return Invalid("a duration cannot be negative");
  const auto [numeral, unit] = SplitOffUnit(tidy);
  if (unit == "M" && ReadNumeral<double>(numeral)) {
    return Invalid("M could be minutes, months or millions; for minutes write \"{} min\"", numeral);
  }
  if (BytesPer(absl::AsciiStrToLower(unit))) {
    return Invalid("that is a size; {}", kHowToWriteADuration);
  }
  const std::optional<std::string> spelt = SpellForAbseil(absl::AsciiStrToLower(tidy));
  if (!spelt || spelt->empty()) return Invalid("{}", kHowToWriteADuration);
  // It is well formed by now, so only an overflow fails or is infinite.
  absl::Duration duration;
  if (!absl::ParseDuration(*spelt, &duration) || duration == absl::InfiniteDuration()) {
    return Invalid("that is too long; a duration must be under 2^63 seconds");
  }
  return absl::ToDoubleSeconds(duration);
}

}  // namespace forebay
