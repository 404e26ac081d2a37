#pragma once

#include <optional>
#include <string>

#include "core/batch.h"
#include "core/net/outage.h"
#include "forebay/v1/service.pb.h"

// What the client's classes share. Not for users.
namespace forebay {

// Gives a request an id under which the daemon acts on it once, however often it is sent. No other
// request has the same sender while this lives.
class HeldId {
 public:
  template <typename Request>
  explicit HeldId(Request& request) {
    if constexpr (requires { request.mutable_id(); }) *request.mutable_id() = Take();
  }
  ~HeldId();
  HeldId(const HeldId&) = delete;
  HeldId& operator=(const HeldId&) = delete;

 private:
  const v1::RequestId& Take();

  std::unique_ptr<v1::RequestId> id_;
};

template <typename Response, typename Request>
StatusOr<Response> AskOnce(Channel& channel, const char* method, Request& request, const Wait& wait,
                           const ZeroCopyWriter& zero_copy = {}) {
  if constexpr (requires { request.set_timeout(0.0); }) {
    if (wait.timeout) request.set_timeout(*wait.timeout);
  }
  Response response;
  FOREBAY_TRY(channel.Call(method, request, response, wait, zero_copy));
  return response;
}

// The same, across lost connections.
template <typename Response, typename Request>
StatusOr<Response> Ask(Channel& channel, const char* method, Request& request, const Wait& wait,
                       const ZeroCopyWriter& zero_copy = {}) {
  const HeldId id(request);
  return Persist(channel, wait, [&](const Wait& rest) {
    return AskOnce<Response>(channel, method, request, rest, zero_copy);
  });
}

// Opens a call that holds something for as long as it lasts, and waits for its first answer.
StatusOr<std::unique_ptr<ClientStream>> OpenAndAsk(Channel& channel, const char* method,
                                                   const google::protobuf::Message& request,
                                                   google::protobuf::Message& response,
                                                   const Wait& wait);

v1::SampleRequest SampleRequestFor(std::string table, int64_t batch_size,
                                   const v1::DrawOptions& options);
// A request that waits or fails as `sample` would, and draws nothing.
v1::SampleRequest ProbeFor(v1::SampleRequest sample);
StatusOr<v1::TableStatus> AskForTable(Channel& channel, const std::string& name, const Wait& wait);
StatusOr<v1::CollectorStatus> AskForCollector(Channel& channel, const std::string& name,
                                              const Wait& wait);

}  // namespace forebay
