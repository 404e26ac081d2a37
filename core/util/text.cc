#include "core/util/text.h"

#include <algorithm>
#include <locale>

namespace forebay {
namespace {

constexpr size_t kMaxNameBytes = 200;

bool IsContinuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

// The length of the printable UTF-8 character that starts `text`, or 0 if none does.
size_t PrintableLength(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7F ? 1 : 0;
  static const auto& kUtf8 =
      std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  const auto* const first = reinterpret_cast<const char8_t*>(text.data());
  const char8_t* end = first;
  char32_t code = 0;
  char32_t* code_end = nullptr;
  std::mbstate_t state = {};
  kUtf8.in(state, first, first + text.size(), end, &code, &code + 1, code_end);
  // Neither C1 controls nor surrogates.
  return code >= 0xA0 && (code < 0xD800 || code > 0xDFFF) ? end - first : 0;
}

}  // namespace

std::string Printable(std::string_view text, std::string_view line_break) {
  if (std::all_of(text.begin(), text.end(), [](char c) { return c >= 0x20 && c < 0x7F; }))
    return std::string(text);
  std::string printable;
  while (!text.empty()) {
    const size_t length = PrintableLength(text);
    if (length > 0) {
      printable += text.substr(0, length);
    } else if (text[0] == '\n') {
      printable += line_break;
    } else {
      printable += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    }
    text.remove_prefix(length > 0 ? length : 1);
  }
  return printable;
}

std::string Quote(std::string_view text) {
  return fmt::format("\"{}\"", Printable(Abridge(text, kMaxNameBytes + 100)));
}

std::string QuoteAll(const std::vector<std::string>& texts) {
  std::string joined;
  for (const std::string& text : texts) joined += (joined.empty() ? "" : ", ") + Quote(text);
  return joined.empty() ? "none" : joined;
}

std::string Abridge(std::string_view text, size_t limit) {
  if (text.size() <= limit) return std::string(text);
  size_t head = limit / 2;
  size_t tail = text.size() - limit / 2;
  while (head > 0 && IsContinuation(text[head])) --head;
  while (tail < text.size() && IsContinuation(text[tail])) ++tail;
  return fmt::format("{} [...] {}", text.substr(0, head), text.substr(tail));
}

std::string FormatBytes(double bytes) {
  if (bytes < 1024) return fmt::format("{:.0f} B", bytes);
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    bytes /= 1024;
    if (bytes < 1024) return fmt::format("{:.1f} {}", bytes, unit);
  }
  return fmt::format("{:.1f} TiB", bytes / 1024);
}

Status CheckName(std::string_view kind, std::string_view name) {
  if (name.empty()) return Invalid("a {} needs a name", kind);
  if (name.size() > kMaxNameBytes) {
    return Invalid("{} name {} has {} bytes; the limit is {}", kind, Quote(name), name.size(),
                   kMaxNameBytes);
  }
  if (Printable(name) != name) {
    return Invalid("{} name {} has a control character or is not UTF-8", kind, Quote(name));
  }
  return OkStatus();
}

}  // namespace forebay
