#pragma once

#include "core/net/channel.h"
#include "worker/exchange.h"

namespace forebay {

// The body of a worker's link thread: carries messages between Work streams and the exchange, one
// stream after another as connections are lost, and then closes the exchange. Returns how the last
// stream ended.
Status RunLink(Channel& channel, v1::Hello hello, Exchange& exchange);

}  // namespace forebay
