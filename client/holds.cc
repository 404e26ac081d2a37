#include "client/holds.h"

#include "client/calls.h"
#include "core/log.h"
#include "core/text.h"

namespace forebay {
namespace {

v1::ConfirmSampleRequest ConfirmationOf(const std::string& table, const v1::RequestId& hold) {
  v1::ConfirmSampleRequest request;
  request.set_table(table);
  *request.mutable_hold() = hold;
  return request;
}

}  // namespace

StatusOr<bool> ConfirmHold(Channel& channel, const std::string& table, const v1::RequestId& hold,
                           const Wait& wait) {
  v1::ConfirmSampleRequest request = ConfirmationOf(table, hold);
  const StatusOr<v1::ConfirmSampleResponse> response = Ask<v1::ConfirmSampleResponse>(
      channel, "ConfirmSample", request, {.interrupted = wait.interrupted});
  if (response.ok()) return response->held();
  if (!absl::IsUnavailable(response.status()) && !absl::IsCancelled(response.status()))
    return response.status();
  // The frames may have left the table, and then this is their only copy.
  LogWarning(
      fmt::format("table {}: a sample has arrived, but the daemon may not have heard of that, and "
                  "may give its frames again: {}",
                  Quote(table), MessageOf(response.status())));
  return true;
}

void GiveBackHold(Channel& channel, const std::string& table, const v1::RequestId& hold) {
  v1::ConfirmSampleRequest request = ConfirmationOf(table, hold);
  request.set_give_back(true);
  const HeldId id(request);
  AskOnce<v1::ConfirmSampleResponse>(channel, "ConfirmSample", request, {0}).IgnoreError();
}

}  // namespace forebay
