#include "server/replay/index/tail.h"

#include "forebay/v1/checkpoint.pb.h"

namespace forebay::server {
namespace {

template <typename T>
const T* ColumnOrNull(const Incoming& incoming, const char* name) {
  return incoming.frames.Has(name) ? incoming.frames.data<const T>(name) : nullptr;
}

}  // namespace

Tail Tail::From(const v1::SavedTail& saved, Slot slot) {
  return {saved.key(),     saved.step(),  slot, saved.next_observation(),
          saved.session(), saved.writer()};
}

// A tail whose frame has left is not marked as cut: its key, which is not found, says that.
void Tail::Save(v1::SavedTail& saved) const {
  saved.set_key(key);
  saved.set_step(step);
  saved.set_cut(slot == kNoSlot);
  saved.set_next_observation(next_observation);
  saved.set_session(session);
  saved.set_writer(writer);
}

LinkColumns::LinkColumns(const Incoming& incoming)
    : incoming(incoming),
      episode(incoming.linking == Linking::kByLane
                  ? incoming.lanes.data()
                  : ColumnOrNull<int64_t>(incoming, column::kTrajId)),
      step(ColumnOrNull<int64_t>(incoming, column::kStep)),
      hashes(incoming.hashes.empty() ? nullptr : incoming.hashes.data()),
      reward(ColumnOrNull<float>(incoming, column::kReward)),
      done(ColumnOrNull<bool>(incoming, column::kDone)),
      terminated(ColumnOrNull<bool>(incoming, column::kTerminated)),
      truncated(ColumnOrNull<bool>(incoming, column::kTruncated)) {}

}  // namespace forebay::server
