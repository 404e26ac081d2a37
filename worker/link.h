#pragma once

#include "core/net/channel.h"
#include "worker/step_outbox.h"

namespace forebay {

// The body of a worker's link thread: carries messages between Work streams and the outbox, one
// stream after another as connections are lost, and then closes the outbox. Returns how the last
// stream ended.
Status RunLink(Channel& channel, v1::Hello hello, StepOutbox& outbox);

// For a worker whose supervisor has reached the daemon, so that a daemon which is away now is an
// outage, and is waited for as one. Waits for at least `wait.timeout`.
StatusOr<std::shared_ptr<Channel>> ConnectThroughOutage(const std::string& server, Wait wait,
                                                        const ConnectionOptions& options);

}  // namespace forebay
