#include "core/net/secrets.h"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <system_error>

#include "core/util/text.h"

namespace forebay {

StatusOr<std::string> ReadCredentialFile(std::string_view option, const std::string& path) {
  // Far more than a bundle of every public authority.
  constexpr size_t kMaxBytes = 16 << 20;
  const auto cannot = [&](int error) {
    return Invalid("cannot read {} {}: {}", option, Quote(path),
                   std::generic_category().message(error));
  };
  if (path.find('\0') != std::string::npos) return cannot(ENOENT);
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (file == nullptr) return cannot(errno);
  std::string text;
  std::array<char, 4096> piece;
  while (std::feof(file.get()) == 0) {
    const size_t count = std::fread(piece.data(), 1, piece.size(), file.get());
    if (std::ferror(file.get()) != 0) return cannot(errno);
    text.append(piece.data(), count);
    if (text.size() > kMaxBytes) return cannot(EFBIG);
  }
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return Invalid("{} {} is saved as UTF-16; save it as UTF-8", option, Quote(path));
  }
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

StatusOr<std::string> CleanToken(std::string_view source, std::string_view text) {
  // gRPC allows 8 KiB for all of a call's metadata.
  constexpr size_t kMaxBytes = 4096;
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) {
    return Invalid("{} is empty; give it a token, or leave it unset", source);
  }
  text = text.substr(first, text.find_last_not_of(kSpace) + 1 - first);
  for (const unsigned char byte : text) {
    if (byte < ' ' || byte > '~') return Invalid("{} must be one line of printable ASCII", source);
  }
  if (text.size() > kMaxBytes) {
    return Invalid("{} has {} bytes; the limit for a token is {}", source, text.size(), kMaxBytes);
  }
  return std::string(text);
}

StatusOr<std::optional<std::string>> FindToken(std::string_view option,
                                               const std::optional<std::string>& file,
                                               const char* variable) {
  std::optional<std::string> token;
  if (file) {
    FOREBAY_ASSIGN(const std::string text, ReadCredentialFile(option, *file));
    FOREBAY_ASSIGN(token, CleanToken(fmt::format("{} {}", option, Quote(*file)), text));
  } else if (const char* const text = std::getenv(variable)) {
    FOREBAY_ASSIGN(token, CleanToken(variable, text));
  }
  return token;
}

}  // namespace forebay
