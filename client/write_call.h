#pragma once

#include <functional>
#include <span>
#include <vector>

#include "core/batch.h"
#include "core/net/channel.h"
#include "forebay/v1/service.pb.h"

// The calls that carry writes to the daemon. Not for users.
namespace forebay {

// A write that is ready to leave, and shares no memory with its caller.
struct OutgoingWrite {
  // All but its batch.
  v1::ExtendRequest request;
  // The columns that are not packed into the request.
  Batch frames;
  // Of all columns, as the table gets them.
  int64_t bytes = 0;
  // The ThreadNumber of the caller.
  uint64_t thread = 0;
};

// Sends one write, across lost connections, and waits for its keys.
StatusOr<v1::ExtendResponse> SendWrite(Channel& channel, OutgoingWrite& write, const Wait& wait);

// Sends writes of one table in one message, across lost connections. They have their ids. `stored`
// gets the answers to those before the first that fails. `on_held_back` is told when the table
// begins to make them wait, and when that ends.
Status SendWrites(Channel& channel, std::span<OutgoingWrite> writes, const Wait& wait,
                  const std::function<void(bool)>& on_held_back,
                  std::vector<v1::ExtendResponse>& stored);

}  // namespace forebay
