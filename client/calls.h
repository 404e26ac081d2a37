#pragma once

#include <optional>
#include <string>

#include "core/batch.h"
#include "core/net/channel.h"
#include "forebay/v1/service.pb.h"

// What the client's classes share. Not for users.
namespace forebay {

template <typename Response, typename Request>
StatusOr<Response> Ask(Channel& channel, const char* method, Request& request, const Wait& wait) {
  if constexpr (requires { request.set_timeout(0.0); }) {
    if (wait.timeout) request.set_timeout(*wait.timeout);
  }
  Response response;
  FOREBAY_TRY(channel.Call(method, request, response, wait));
  return response;
}

StatusOr<v1::TableStatus> AskForTable(Channel& channel, const std::string& name, const Wait& wait);
StatusOr<v1::CollectorStatus> AskForCollector(Channel& channel, const std::string& name,
                                              const Wait& wait);

// Encodes a batch from any device.
Status PackBatch(const Batch& batch, v1::Batch& message);
// Copies a received batch to aligned memory on `device`.
StatusOr<Batch> UnpackBatch(const v1::Batch& message, Device device);

}  // namespace forebay
