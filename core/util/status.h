#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "fmt/format.h"

namespace forebay {

using absl::OkStatus;
using absl::Status;
using absl::StatusCode;
using absl::StatusOr;

// The code of an error that reports a failed worker.
inline constexpr StatusCode kWorkerError = StatusCode::kAborted;

template <typename... Args>
Status Error(StatusCode code, fmt::format_string<Args...> format, Args&&... args) {
  return {code, fmt::format(format, std::forward<Args>(args)...)};
}

template <typename... Args>
Status Invalid(fmt::format_string<Args...> format, Args&&... args) {
  return {StatusCode::kInvalidArgument, fmt::format(format, std::forward<Args>(args)...)};
}

// Abseil's string_view is not the standard one on every distribution.
inline std::string MessageOf(const Status& status) {
  return {status.message().data(), status.message().size()};
}

// Puts "where: " before an error's message.
inline Status Within(std::string_view where, const Status& status) {
  return status.ok() ? status : Error(status.code(), "{}: {}", where, MessageOf(status));
}

}  // namespace forebay

#define FOREBAY_JOIN_EXPANDED(a, b) a##b
#define FOREBAY_JOIN(a, b) FOREBAY_JOIN_EXPANDED(a, b)

// Returns from the enclosing function if the Status is an error.
#define FOREBAY_TRY(expression)                                                        \
  do {                                                                                 \
    if (::absl::Status try_status = (expression); !try_status.ok()) return try_status; \
  } while (false)

// Assigns a StatusOr's value to `target`, which may be a declaration, or returns its error.
#define FOREBAY_ASSIGN(target, expression) \
  FOREBAY_ASSIGN_THROUGH(FOREBAY_JOIN(result_, __LINE__), target, expression)
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declarations.
#define FOREBAY_ASSIGN_THROUGH(result, target, expression) \
  auto result = (expression);                              \
  if (!result.ok()) return result.status();                \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
