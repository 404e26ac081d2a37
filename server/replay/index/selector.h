#pragma once

#include <memory>
#include <span>

#include "core/util/random.h"
#include "forebay/v1/options.pb.h"
#include "server/config/kinds.h"
#include "server/replay/index/keys.h"
#include "server/replay/index/sum_tree.h"

namespace forebay::server {

// Picks among the slots that it was given: for a sample, or for the frame that must leave. It takes
// many at a time, since a call for each frame would be most of the cost of a write.
//
// To add a kind, write a picker in selector.cc, and name it in config/kinds.h and MakeSelector. A
// selector belongs to its table's domain. It may read FrameFacts and keep arrays from the Arena,
// and never sees a frame's bytes, a call or the clock.
class Selector {
 public:
  virtual ~Selector() = default;

  virtual void Insert(std::span<const Slot> slots) = 0;
  virtual void Remove(std::span<const Slot> slots) = 0;
  // Inserts slots that were removed, and so are not the newest. It may reorder `slots`.
  virtual void PutBack(std::span<Slot> slots, const Keys& keys) = 0;
  virtual void OnPriorityChanged(std::span<const Slot> slots) = 0;

  // alpha or eps has changed. OnPriorityChanged must follow, for every slot.
  virtual void OnOptionsChanged() = 0;

  // One batch of picks, which removes nothing. It must hold a slot.
  virtual void Pick(Random& random, std::span<Slot> picks) = 0;
  // Picks and removes one slot after another. It must hold enough.
  virtual void Take(Random& random, std::span<Slot> picks) = 0;

  // Null unless it picks by mass.
  virtual SumTree* masses() = 0;

  // For checkpoints. By slot, its place in an order that picks depend on; empty if keys and
  // priorities decide all. Inserting the slots by their places brings that order back.
  virtual std::span<Slot> places() = 0;
  // How many of the first places are yet to be picked in this pass. Null if it makes no passes.
  virtual Slot* unpicked() = 0;
};

// What selectors know of a table's frames. It outlives them.
struct FrameFacts {
  const v1::TableOptions& options;
  TableKinds kinds;
  int64_t slots;
  const Keys& keys;
  // Empty unless one of the table's selectors uses them.
  std::span<const double> priorities;
};

// The order in which a selector is given its slots. A table gives them by key, and a SliceIndex as
// they become starts.
enum class Arrival { kInKeyOrder, kInAnyOrder };

// Null for kNone.
std::unique_ptr<Selector> MakeSelector(SelectorKind kind, const FrameFacts& facts, Arrival arrival,
                                       Arena& arena);

}  // namespace forebay::server
