#pragma once

#include "server/rpc/executor.h"
#include "server/sharing/lease.h"

namespace forebay::server {

// Returns the method OpenMailbox. Each call of it gets a Mailbox and a thread, which brings the
// mailbox's requests to `executor` as any transport would. Both end with that call, which has been
// admitted with the full token.
//
// The methods of kMailboxMethods are copied from `handlers`. The references must last until the
// executor, and then the runtime, are idle.
Method MailboxMethod(const Handlers& handlers, Executor& executor, Leases& leases, Runtime& runtime,
                     int64_t max_message_size);

}  // namespace forebay::server
