#pragma once

#include <string>
#include <string_view>

#include "core/util/status.h"
#include "forebay/v1/options.pb.h"

namespace forebay::server {

// Reads TOML whose keys are the fields of ServerOptions. An error gives the file and the line.
// Values are checked only for their type: see Resolve. Relative paths are taken from the file's
// folder.
StatusOr<v1::ServerOptions> ReadConfigFile(const std::string& path);

// The same, but paths stay as they are written.
StatusOr<v1::ServerOptions> ParseConfig(std::string_view text, std::string_view file_name);

}  // namespace forebay::server
