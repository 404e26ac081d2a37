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

v1::SampleRequest SampleRequestFor(std::string table, int64_t batch_size,
                                   const v1::DrawOptions& options);
StatusOr<v1::TableStatus> AskForTable(Channel& channel, const std::string& name, const Wait& wait);
StatusOr<v1::CollectorStatus> AskForCollector(Channel& channel, const std::string& name,
                                              const Wait& wait);

// A batch from any device, on the host and small enough for a message.
StatusOr<Batch> ReadyToSend(const Batch& batch);
// Copies a host batch that is only borrowed to aligned memory on `device`. Once it returns, the
// original is no longer needed.
StatusOr<Batch> CopyReceived(const Batch& view, Device device, bool non_blocking);

}  // namespace forebay
