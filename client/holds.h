#pragma once

#include <string>

#include "core/net/channel.h"
#include "forebay/v1/service.pb.h"

// The client's side of v1::SampleRequest.hold_seconds. Not for users.
namespace forebay {

// For how long other samplers leave this client's unconfirmed sample alone.
inline constexpr double kHoldSeconds = 10;

// Tells the daemon that a held sample has arrived. False means that the table has taken its frames
// back, so the sample must be dropped. Of `wait`, only an interruption counts: giving up early
// would leave it open who has the frames.
StatusOr<bool> ConfirmHold(Channel& channel, const std::string& table, const v1::RequestId& hold,
                           const Wait& wait);

// Tries once to put a sample that did not arrive back into its table. If that fails, the sender's
// next sample does it, or another's once the hold is overdue.
void GiveBackHold(Channel& channel, const std::string& table, const v1::RequestId& hold);

}  // namespace forebay
