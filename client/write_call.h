#pragma once

#include <functional>
#include <span>
#include <vector>

#include "client/outgoing_write.h"
#include "client/receiver.h"
#include "core/net/channel.h"
#include "forebay/v1/service.pb.h"

// The calls that carry writes to the daemon, once their copies are finished. Not for users.
namespace forebay {

// Sends one write, across lost connections, and waits for its keys.
StatusOr<v1::ExtendResponse> SendWrite(Channel& channel, Receiver& receiver, OutgoingWrite& write,
                                       const Wait& wait);

// Sends writes of one table in one message, across lost connections. They have their ids. `stored`
// gets the answers to those before the first that fails. `on_held_back` is told when the table
// begins to make them wait, and when that ends.
Status SendWrites(Channel& channel, Receiver& receiver, std::span<OutgoingWrite> writes,
                  const Wait& wait, const std::function<void(bool)>& on_held_back,
                  std::vector<v1::ExtendResponse>& stored);

}  // namespace forebay
