#pragma once

#include <optional>

#include "forebay/v1/service.pb.h"
#include "server/replay/table.h"
#include "server/runtime/borrower.h"

// Reads of a table's frames by key, which change nothing. They run in the table's domain, and their
// errors do not name it.
namespace forebay::server {

Status ListKeys(const Table& table, const v1::ListKeysRequest& request, v1::KeyRuns& runs);

// One batch, or none to wait for memory. The keys have been checked. `response_buffer` may be null.
StatusOr<std::optional<Reader::Batches>> ReadFrames(const Table& table,
                                                    const v1::GetFramesRequest& request,
                                                    Borrower& borrower,
                                                    ResponseBuffer* response_buffer);

}  // namespace forebay::server
