#pragma once

#include <set>

#include "core/data/columns.h"
#include "server/replay/index/ingest.h"
#include "server/replay/index/slots.h"

// What the two ways of finding a frame's previous step share: see links.h.
namespace forebay::v1 {
class SavedTail;
}

namespace forebay::server {

// The newest frame of an episode that has not ended. The frame may have left since.
struct Tail {
  static Tail From(const v1::SavedTail& saved, Slot slot);
  void Save(v1::SavedTail& saved) const;
  void CutIfOf(uint64_t cut_writer) { slot = writer == cut_writer ? kNoSlot : slot; }

  // Negative for no tail.
  int64_t key = -1;
  int64_t step = 0;
  // kNoSlot after a cut.
  Slot slot = kNoSlot;
  // A hash, or 0 if the frame's observations were not compared.
  uint64_t next_observation = 0;
  // As in Incoming.
  uint64_t session = 0;
  uint64_t writer = 0;
};

// Stands for an episode that may have begun in a gap.
inline Tail TailAfterGap(const Incoming& incoming) {
  return {.key = 0, .session = incoming.session, .writer = incoming.writer};
}

// Values of Incoming::writer.
using Writers = std::set<uint64_t>;

// Where a new frame stands in its episode.
struct Placement {
  // Of the step before, if that is known. The frame with that key may have left.
  int64_t key = -1;
  Slot slot = kNoSlot;
  bool begins_episode = false;
  // Another client or handle wrote the step before.
  bool changes_hands = false;
  // It should have had a step before it, and the data shows none.
  bool refuted = false;
  // The data allows more than one reading.
  bool ambiguous = false;
  // It follows nothing and replaces no episode, so it is a new env's first frame or comes after a
  // gap.
  bool surplus = false;
};

// A write's columns, looked up once. Those that the write lacks are null.
struct LinkColumns {
  explicit LinkColumns(const Incoming& incoming);

  int64_t StepOf(int64_t row) const { return step != nullptr ? step[row] : 0; }
  bool IsDone(int64_t row) const {
    return (done != nullptr && done[row]) || (terminated != nullptr && terminated[row]) ||
           (truncated != nullptr && truncated[row]);
  }
  bool IsCut(int64_t row) const { return !incoming.cuts.empty() && incoming.cuts[row]; }
  Tail TailOf(int64_t row, int64_t key, Slot slot) const {
    return {key,
            StepOf(row),
            IsCut(row) ? kNoSlot : slot,
            hashes != nullptr ? hashes[row].next : 0,
            incoming.session,
            incoming.writer};
  }

  const Incoming& incoming;
  // The trajectory ids or, where those are not what links the frames, the lanes.
  const int64_t* episode;
  const int64_t* step;
  const ObservationHashes* hashes;
  // Null for a vector too: see Outcomes.
  const float* reward;
  const bool* done;
  const bool* terminated;
  const bool* truncated;
  // Only under kByKey.
  const int64_t* copied_key;
  const int64_t* previous_key;
  const bool* first;
};

}  // namespace forebay::server
