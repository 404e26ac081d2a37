#include "client/holds.h"

#include <algorithm>

#include "core/util/log.h"
#include "core/util/text.h"
#include "core/wire/codec.h"

namespace forebay {
namespace {

v1::ConfirmSampleRequest ConfirmationOf(const std::string& table, const v1::RequestId& hold) {
  v1::ConfirmSampleRequest request;
  request.set_table(table);
  *request.mutable_hold() = hold;
  return request;
}

// Beta may follow a schedule, and changes no frame.
bool DrawAlike(v1::DrawOptions a, v1::DrawOptions b) {
  a.clear_beta();
  b.clear_beta();
  return a.SerializeAsString() == b.SerializeAsString();
}

bool FitsOut(const Batch& sample, const v1::SampleRequest& request) {
  if (!request.has_out()) return true;
  v1::Batch outline;
  EncodeOutline(sample, outline);
  return outline.SerializeAsString() == request.out().SerializeAsString();
}

}  // namespace

Confirmer::~Confirmer() {
  for (const Arrived& arrived : kept_) {
    LogWarning(fmt::format(
        "table {}: the client has closed with a sample of {} that a call gave up on; its frames "
        "may have left the table",
        Quote(arrived.confirmation.table()), arrived.batch_size));
  }
}

StatusOr<std::optional<Batch>> Confirmer::Confirm(const v1::SampleRequest& request,
                                                  const v1::RequestId& hold, Batch batch,
                                                  bool non_blocking, const Wait& wait) {
  Arrived arrived = {.batch = std::move(batch),
                     .non_blocking = non_blocking,
                     .batch_size = request.batch_size(),
                     .options = request.options(),
                     .confirmation = ConfirmationOf(request.table(), hold)};
  arrived.id = std::make_unique<HeldId>(arrived.confirmation);
  FOREBAY_ASSIGN(const bool ours, Settle(arrived, wait));
  return ours ? std::optional(std::move(arrived.batch)) : std::nullopt;
}

StatusOr<std::optional<Batch>> Confirmer::TakeKept(const v1::SampleRequest& request, Device device,
                                                   bool non_blocking, const Wait& wait) {
  const auto answers = [&](const Arrived& kept) {
    return kept.batch_size == request.batch_size() && kept.batch.device() == device &&
           (non_blocking || !kept.non_blocking) && DrawAlike(kept.options, request.options()) &&
           FitsOut(kept.batch, request);
  };
  const Time deadline = DeadlineAfter(Clock::now(), wait.timeout);
  while (true) {
    std::list<Arrived> taken;
    {
      MutexLock lock(mutex_);
      const auto found = std::ranges::find_if(kept_, [&](const Arrived& kept) {
        return kept.confirmation.table() == request.table() && (!kept.passed_over || answers(kept));
      });
      if (found == kept_.end()) return std::optional<Batch>();
      taken.splice(taken.end(), kept_, found);
    }
    Arrived& kept = taken.front();
    const bool wanted = answers(kept);
    if (!wanted && kept.id) GiveBackHold(*channel_, request.table(), kept.confirmation.hold());
    FOREBAY_ASSIGN(const bool ours, Settle(kept, wait.Within(deadline)));
    if (!ours) continue;
    if (wanted) return std::optional(std::move(kept.batch));
    LogWarning(fmt::format(
        "table {}: a sample of {} left the table as a call gave up on it; this client's next call "
        "with the same size, options and device returns it",
        Quote(request.table()), kept.batch_size));
    kept.passed_over = true;
    Keep(std::move(kept));
  }
}

StatusOr<bool> Confirmer::Settle(Arrived& arrived, const Wait& wait) {
  const Time deadline = DeadlineAfter(Clock::now(), wait.timeout);
  bool interrupted = false;
  const Wait latched = Latched(wait, interrupted);
  const std::string table = arrived.confirmation.table();
  StatusOr<bool> held = true;
  if (arrived.id != nullptr) {
    held = Persist(*channel_, latched, [&](const Wait& rest) -> StatusOr<bool> {
      FOREBAY_ASSIGN(const auto response,
                     AskOnce<v1::ConfirmSampleResponse>(*channel_, "ConfirmSample",
                                                        arrived.confirmation, rest));
      return response.held();
    });
  }
  if (held.ok()) arrived.id.reset();
  const bool unanswered = absl::IsUnavailable(held.status()) || absl::IsCancelled(held.status());
  if (!unanswered && !held.value_or(false))
    return interrupted ? absl::CancelledError("interrupted") : held;
  // Asked even after an answer, since a caller with a signal pending would drop the result.
  if (latched.interrupted && latched.interrupted()) {
    Keep(std::move(arrived));
    return absl::CancelledError("interrupted");
  }
  if (held.ok()) return true;
  if (Clock::now() >= deadline) {
    Keep(std::move(arrived));
    if (!channel_->AwaitConnected(Clock::now())) return held;
    return Error(
        StatusCode::kDeadlineExceeded,
        "table {}: timed out waiting for the daemon to confirm a sample; ask again to get it",
        Quote(table));
  }
  // The daemon is gone for good. The frames may have left the table, and then this is their only
  // copy.
  LogWarning(
      fmt::format("table {}: a sample has arrived, but the daemon may not have heard of that, and "
                  "may give its frames again: {}",
                  Quote(table), MessageOf(held.status())));
  return true;
}

// At the front, since it is either the oldest, or another thread's and so in no order.
void Confirmer::Keep(Arrived arrived) {
  MutexLock lock(mutex_);
  kept_.push_front(std::move(arrived));
}

void Confirmer::Forget(const std::string& table) {
  MutexLock lock(mutex_);
  kept_.remove_if([&](const Arrived& kept) { return kept.confirmation.table() == table; });
}

void GiveBackHold(Channel& channel, const std::string& table, const v1::RequestId& hold) {
  v1::ConfirmSampleRequest request = ConfirmationOf(table, hold);
  request.set_give_back(true);
  const HeldId id(request);
  AskOnce<v1::ConfirmSampleResponse>(channel, "ConfirmSample", request, {0}).IgnoreError();
}

Wait Latched(const Wait& wait, bool& interrupted) {
  if (!wait.interrupted) return wait;
  return {wait.timeout,
          [ask = wait.interrupted, &interrupted] { return interrupted = interrupted || ask(); }};
}

}  // namespace forebay
