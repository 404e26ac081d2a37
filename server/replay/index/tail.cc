#include "server/replay/index/tail.h"

#include "forebay/v1/checkpoint.pb.h"

namespace forebay::server {
namespace {

template <typename T>
const T* ColumnOrNull(const Batch& batch, const char* name) {
  return batch.Has(name) ? batch.data<const T>(name) : nullptr;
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
                  : ColumnOrNull<int64_t>(incoming.frames, column::kTrajId)),
      step(ColumnOrNull<int64_t>(incoming.frames, column::kStep)),
      hashes(incoming.hashes.empty() ? nullptr : incoming.hashes.data()),
      reward(column::RewardSize(incoming.frames.schema()) == 1
                 ? ColumnOrNull<float>(incoming.frames, column::kReward)
                 : nullptr),
      done(ColumnOrNull<bool>(incoming.frames, column::kDone)),
      terminated(ColumnOrNull<bool>(incoming.frames, column::kTerminated)),
      truncated(ColumnOrNull<bool>(incoming.frames, column::kTruncated)),
      copied_key(ColumnOrNull<int64_t>(incoming.copied_links, column::kKey)),
      previous_key(ColumnOrNull<int64_t>(incoming.copied_links, column::kPreviousKey)),
      first(ColumnOrNull<bool>(incoming.copied_links, column::kFirst)) {}

}  // namespace forebay::server
