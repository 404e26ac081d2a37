#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/util/status.h"

// Reads tokens and the files of credentials, for both ends. No error shows what was read.
namespace forebay {

inline constexpr char kTokenVariable[] = "FOREBAY_TOKEN";
inline constexpr char kWorkerTokenVariable[] = "FOREBAY_WORKER_TOKEN";
// In the refusal of a trainer's call, by which a client knows what kind of token it has.
inline constexpr char kWorkerTokenLimit[] =
    "a worker's token can only take weights and send frames";

// Without a leading byte order mark. `option` is the setting that named the file, for errors.
StatusOr<std::string> ReadCredentialFile(std::string_view option, const std::string& path);

// Drops the white space around a token, and checks that it can travel in gRPC's metadata.
StatusOr<std::string> CleanToken(std::string_view source, std::string_view text);

// From the file if there is one, else from the environment's `variable`, if that is set.
StatusOr<std::optional<std::string>> FindToken(std::string_view option,
                                               const std::optional<std::string>& file,
                                               const char* variable);

}  // namespace forebay
