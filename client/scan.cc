#include "client/scan.h"

#include "client/receiver.h"
#include "client/turn.h"

namespace forebay {

class TableScan::State {
 public:
  State(std::shared_ptr<Receiver> receiver, v1::GetFramesRequest request, Device device,
        v1::KeyRuns keys, int64_t keys_at_once)
      : receiver_(std::move(receiver)),
        device_(device),
        keys_(std::move(keys)),
        keys_at_once_(keys_at_once),
        request_(std::move(request)) {}

  StatusOr<std::optional<Batch>> Next(const Wait& whole) {
    return turn_.Take(whole, [this](const Wait& wait) -> StatusOr<std::optional<Batch>> {
      while (!request_.keys().empty() || TakeKeys()) {
        FOREBAY_ASSIGN(Batch batch, receiver_->GetFrames(request_, {device_}, wait));
        request_.clear_keys();
        if (batch.rows() > 0) return std::optional(std::move(batch));
        if (wait.interrupted && wait.interrupted()) return absl::CancelledError("interrupted");
      }
      return std::optional<Batch>();
    });
  }

 private:
  // False if none is left.
  bool TakeKeys() {
    while (run_ + 1 < keys_.bounds_size() && request_.keys_size() < keys_at_once_) {
      const int64_t key = keys_.bounds(run_) + taken_++;
      if (key < keys_.bounds(run_ + 1)) {
        request_.add_keys(key);
      } else {
        run_ += 2;
        taken_ = 0;
      }
    }
    return !request_.keys().empty();
  }

  const std::shared_ptr<Receiver> receiver_;
  const Device device_;
  const v1::KeyRuns keys_;
  const int64_t keys_at_once_;
  // It guards the rest.
  Turn turn_;
  // It keeps its keys until their frames have arrived.
  v1::GetFramesRequest request_;
  // The position in keys_ of the run under way, and how many of its keys have been taken.
  int run_ = 0;
  int64_t taken_ = 0;
};

TableScan::TableScan(std::shared_ptr<Receiver> receiver, v1::GetFramesRequest request,
                     Device device, v1::KeyRuns keys, int64_t keys_at_once)
    : state_(MakeForkSafe<State>(std::move(receiver), std::move(request), device, std::move(keys),
                                 keys_at_once)) {}

StatusOr<std::optional<Batch>> TableScan::Next(const Wait& wait) const {
  FOREBAY_TRY(CheckNotForked());
  return state_->Next(wait);
}

}  // namespace forebay
