#pragma once

#include "server/catalog.h"
#include "server/checkpoint/file.h"
#include "tests/support/testing.h"

namespace forebay::server {

// A file with no name.
File ScratchFile(const std::string& content = "");
std::string ContentOf(const std::string& path);

// `between` runs wherever a daemon would serve calls, from just after the moment that is saved.
File CheckpointOf(Catalog& catalog, const std::function<void()>& between = nullptr,
                  int64_t buffer_bytes = 64 << 20);

// Replaces what the catalog has. It keeps its reserved numbers, as a manifest would.
void RestoreInto(Catalog& catalog, const File& checkpoint, bool crashed = false,
                 const std::string& server_options = "");

}  // namespace forebay::server
