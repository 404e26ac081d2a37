#pragma once

#include "core/net/channel.h"
#include "worker/exchange.h"

namespace forebay {

// The body of a worker's link thread: carries messages between the Work stream and the exchange
// until the stream ends, and then closes the exchange. Returns the stream's status.
Status RunLink(ClientStream& stream, const v1::Hello& hello, Exchange& exchange);

}  // namespace forebay
