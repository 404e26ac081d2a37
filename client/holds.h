#pragma once

#include <list>
#include <memory>
#include <optional>
#include <string>

#include "client/calls.h"
#include "core/batch.h"
#include "core/net/channel.h"
#include "core/util/mutex.h"
#include "forebay/v1/service.pb.h"

// The client's side of v1::SampleRequest.hold_seconds. Not for users.
namespace forebay {

// For how long other samplers leave this client's unconfirmed sample alone.
inline constexpr double kHoldSeconds = 10;

// Tells the daemon of the held samples that have arrived. When a call times out or is interrupted
// meanwhile, its sample may be the only copy of the frames, so it is kept for the next call that
// asks for the same. Thread-safe.
class Confirmer {
 public:
  explicit Confirmer(std::shared_ptr<Channel> channel) : channel_(std::move(channel)) {}
  ~Confirmer();

  // Empty if the table has taken the frames back. The batch is kept if `wait` runs out.
  StatusOr<std::optional<Batch>> Confirm(const v1::SampleRequest& request,
                                         const v1::RequestId& hold, Batch batch, bool non_blocking,
                                         const Wait& wait);
  // The oldest kept sample that answers `request`. Those of its table that do not answer it go back
  // to the table if they still can.
  StatusOr<std::optional<Batch>> TakeKept(const v1::SampleRequest& request, Device device,
                                          bool non_blocking, const Wait& wait);
  // For a table that has been cleared or deleted.
  void Forget(const std::string& table);

 private:
  struct Arrived {
    Batch batch;
    bool non_blocking;
    int64_t batch_size;
    v1::DrawOptions options;
    v1::ConfirmSampleRequest confirmation;
    // Every attempt has this id, so the daemon repeats its answer. Null once it has answered.
    std::unique_ptr<HeldId> id;
    bool passed_over = false;
  };

  // Whether the frames are this client's. Keeps `arrived` if `wait` runs out.
  StatusOr<bool> Settle(Arrived& arrived, const Wait& wait);
  void Keep(Arrived arrived);

  const std::shared_ptr<Channel> channel_;
  Mutex mutex_;
  std::list<Arrived> kept_ ABSL_GUARDED_BY(mutex_);
};

// Tries once to put a sample that did not arrive back into its table. If that fails, the sender's
// next sample does it, or another's once the hold is overdue.
void GiveBackHold(Channel& channel, const std::string& table, const v1::RequestId& hold);

// The same wait, which stays interrupted once it has been. `interrupted` must outlive it.
Wait Latched(const Wait& wait, bool& interrupted);
}  // namespace forebay
