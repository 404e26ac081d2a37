#include "server/replay/index/selector.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "server/replay/index/slot_heap.h"

namespace forebay::server {
namespace {

// Slots with no gaps between them, in no particular order.
class PackedPicker {
 public:
  PackedPicker(int64_t slots, Arena& arena)
      : members_(arena.Take<Slot>(slots)), places_(arena.TakeSaved<Slot>(slots)) {}

  std::span<Slot> places() const { return places_.unwatched(); }

 protected:
  void Put(Slot place, Slot slot) {
    members_[place] = slot;
    places_.Edit(slot) = place;
  }

  void Swap(Slot a, Slot b) {
    const Slot moved = members_[a];
    Put(a, members_[b]);
    Put(b, moved);
  }

  std::span<Slot> members_;
  SlotArray<Slot> places_;
  Slot size_ = 0;
};

class UniformPicker : public PackedPicker {
 public:
  using PackedPicker::PackedPicker;

  void Insert(Slot slot) { Put(size_++, slot); }
  void Remove(Slot slot) { Put(places_[slot], members_[--size_]); }

  void Pick(Random& random, std::span<Slot> picks) {
    for (Slot& pick : picks) pick = members_[random.Below(size_)];
  }
};

// Picks every slot once before any is picked again. A new one joins the pass that is under way.
class WithoutReplacementPicker : public PackedPicker {
 public:
  using PackedPicker::PackedPicker;

  void Insert(Slot slot) {
    Put(size_, slot);
    Swap(size_++, unpicked_++);
  }

  void Remove(Slot slot) {
    if (places_[slot] < unpicked_) Swap(places_[slot], --unpicked_);
    Swap(places_[slot], --size_);
  }

  void Pick(Random& random, std::span<Slot> picks) {
    // The picks that end a pass lie at the front. They sit out the rest of their batch, so that it
    // has no slot twice.
    Slot resting = 0;
    for (int64_t i = 0; i < std::ssize(picks); ++i) {
      if (unpicked_ == 0) {
        unpicked_ = size_;
        resting = i < size_ ? static_cast<Slot>(i) : 0;
      }
      if (resting == unpicked_) resting = 0;
      const auto place = static_cast<Slot>(resting + random.Below(unpicked_ - resting));
      picks[i] = members_[place];
      Swap(place, --unpicked_);
    }
  }

  Slot* unpicked() { return &unpicked_; }

 private:
  // They come first among the members.
  Slot unpicked_ = 0;
};

// The oldest or the newest, of slots that arrive in the order of their keys.
class ListPicker {
 public:
  ListPicker(bool oldest, int64_t slots, Arena& arena)
      : picks_oldest_(oldest), nodes_(arena.Take<Node>(slots)) {}

  void Insert(Slot slot) {
    nodes_[slot] = {newest_, kNoSlot};
    (newest_ == kNoSlot ? oldest_ : nodes_[newest_].newer) = slot;
    newest_ = slot;
  }

  void Remove(Slot slot) {
    const auto [older, newer] = nodes_[slot];
    (older == kNoSlot ? oldest_ : nodes_[older].newer) = newer;
    (newer == kNoSlot ? newest_ : nodes_[newer].older) = older;
  }

  // Merges from the end that is picked, which is where the slots were.
  void PutBack(std::span<Slot> slots, const Keys& keys) {
    const auto sooner = [&](Slot a, Slot b) {
      return picks_oldest_ ? keys.KeyOf(a) < keys.KeyOf(b) : keys.KeyOf(a) > keys.KeyOf(b);
    };
    std::sort(slots.begin(), slots.end(), sooner);
    Slot passed = kNoSlot;
    Slot ahead = picks_oldest_ ? oldest_ : newest_;
    for (const Slot slot : slots) {
      while (ahead != kNoSlot && sooner(ahead, slot)) {
        passed = ahead;
        ahead = picks_oldest_ ? nodes_[ahead].newer : nodes_[ahead].older;
      }
      const Node node = picks_oldest_ ? Node{passed, ahead} : Node{ahead, passed};
      nodes_[slot] = node;
      (node.older == kNoSlot ? oldest_ : nodes_[node.older].newer) = slot;
      (node.newer == kNoSlot ? newest_ : nodes_[node.newer].older) = slot;
      passed = slot;
    }
  }

  void Pick(Random& /*random*/, std::span<Slot> picks) {
    std::fill(picks.begin(), picks.end(), picks_oldest_ ? oldest_ : newest_);
  }

  // Cuts the picks off the list in one piece.
  void Take(std::span<Slot> picks) {
    Slot Node::*const onward = picks_oldest_ ? &Node::newer : &Node::older;
    Slot& end = picks_oldest_ ? oldest_ : newest_;
    Slot slot = end;
    for (auto pick = picks.begin(); pick != picks.end(); slot = nodes_[slot].*onward) {
      // Slots mostly follow one another, and then no step need wait for the one before.
      for (*pick++ = slot; pick != picks.end() && nodes_[slot].*onward == slot + 1;)
        *pick++ = ++slot;
    }
    end = slot;
    if (slot == kNoSlot) {
      oldest_ = newest_ = kNoSlot;
    } else {
      (picks_oldest_ ? nodes_[slot].older : nodes_[slot].newer) = kNoSlot;
    }
  }

 private:
  struct Node {
    Slot older;
    Slot newer;
  };

  const bool picks_oldest_;
  std::span<Node> nodes_;
  Slot oldest_ = kNoSlot;
  Slot newest_ = kNoSlot;
};

// The lowest or the highest, by priority or by key.
class HeapPicker {
 public:
  HeapPicker(bool lowest, bool by_priority, const FrameFacts& facts, Arena& arena)
      : sign_(lowest ? 1 : -1),
        by_priority_(by_priority),
        facts_(facts),
        heap_(facts.slots, arena) {}

  void Insert(Slot slot) {
    const int64_t key = facts_.keys.KeyOf(slot);
    // A double cannot tell neighbouring keys apart, so an order by key is left to the tie-break.
    heap_.Insert(by_priority_ ? SlotHeap::Entry{sign_ * facts_.priorities[slot], key, slot}
                              : SlotHeap::Entry{0, sign_ * key, slot});
  }

  void Remove(Slot slot) { heap_.Remove(slot); }

  void OnPriorityChanged(Slot slot) {
    Remove(slot);
    Insert(slot);
  }

  void Pick(Random& /*random*/, std::span<Slot> picks) {
    std::fill(picks.begin(), picks.end(), heap_.top().slot);
  }

 private:
  const int sign_;
  const bool by_priority_;
  const FrameFacts& facts_;
  SlotHeap heap_;
};

class PrioritizedPicker {
 public:
  PrioritizedPicker(const FrameFacts& facts, Arena& arena)
      : facts_(facts), tree_(facts.slots, arena) {}

  void Insert(Slot slot) { tree_.Set(slot, MassOf(facts_.priorities[slot])); }
  void Remove(Slot slot) { tree_.Set(slot, 0); }
  void OnPriorityChanged(Slot slot) { Insert(slot); }
  void OnOptionsChanged() { last_priority_ = -1; }

  void Pick(Random& random, std::span<Slot> picks) {
    const double total = tree_.Total();
    // In parts whose prefetched nodes stay in the cache.
    std::array<double, 256> targets;
    while (!picks.empty()) {
      const size_t count = std::min(picks.size(), targets.size());
      std::generate_n(targets.begin(), count, [&] { return total * random.Uniform(); });
      tree_.Find(std::span(targets).first(count), picks.first(count));
      picks = picks.subspan(count);
    }
  }

  SumTree* masses() { return &tree_; }

 private:
  // New frames mostly share one priority, so the last answer is kept.
  double MassOf(double priority) {
    if (std::exchange(last_priority_, priority) != priority) {
      last_mass_ = std::max(std::pow(priority + facts_.options.eps(), facts_.options.alpha()),
                            SumTree::kNegligible);
    }
    return last_mass_;
  }

  const FrameFacts& facts_;
  SumTree tree_;
  double last_priority_ = -1;
  double last_mass_ = 0;
};

// The pickers above handle one slot at a time, in calls that are inlined here.
template <typename Picker>
class SelectorOf final : public Selector {
 public:
  template <typename... Arguments>
  explicit SelectorOf(Arguments&&... arguments) : picker_(std::forward<Arguments>(arguments)...) {}

  void Insert(std::span<const Slot> slots) override {
    for (const Slot slot : slots) picker_.Insert(slot);
  }

  void Remove(std::span<const Slot> slots) override {
    for (const Slot slot : slots) picker_.Remove(slot);
  }

  void PutBack(std::span<Slot> slots, [[maybe_unused]] const Keys& keys) override {
    if constexpr (requires { picker_.PutBack(slots, keys); }) {
      picker_.PutBack(slots, keys);
    } else {
      Insert(slots);
    }
  }

  void OnPriorityChanged([[maybe_unused]] std::span<const Slot> slots) override {
    if constexpr (requires { picker_.OnPriorityChanged(0); }) {
      for (const Slot slot : slots) picker_.OnPriorityChanged(slot);
    }
  }

  void OnOptionsChanged() override {
    if constexpr (requires { picker_.OnOptionsChanged(); }) picker_.OnOptionsChanged();
  }

  void Pick(Random& random, std::span<Slot> picks) override { picker_.Pick(random, picks); }

  void Take([[maybe_unused]] Random& random, std::span<Slot> picks) override {
    if constexpr (requires { picker_.Take(picks); }) {
      picker_.Take(picks);
    } else {
      for (Slot& pick : picks) {
        picker_.Pick(random, {&pick, 1});
        picker_.Remove(pick);
      }
    }
  }

  SumTree* masses() override {
    if constexpr (requires { picker_.masses(); }) return picker_.masses();
    return nullptr;
  }

  std::span<Slot> places() override {
    if constexpr (requires { picker_.places(); }) return picker_.places();
    return {};
  }

  Slot* unpicked() override {
    if constexpr (requires { picker_.unpicked(); }) return picker_.unpicked();
    return nullptr;
  }

 private:
  Picker picker_;
};

}  // namespace

std::unique_ptr<Selector> MakeSelector(SelectorKind kind, const FrameFacts& facts, Arrival arrival,
                                       Arena& arena) {
  using enum SelectorKind;
  if (kind == kNone) return nullptr;
  if (kind == kUniform) return std::make_unique<SelectorOf<UniformPicker>>(facts.slots, arena);
  if (kind == kPrioritized) return std::make_unique<SelectorOf<PrioritizedPicker>>(facts, arena);
  if (kind == kWithoutReplacement) {
    return std::make_unique<SelectorOf<WithoutReplacementPicker>>(facts.slots, arena);
  }
  const bool lowest = kind == kFifo || kind == kMinHeap;
  if (!UsesPriorities(kind) && arrival == Arrival::kInKeyOrder) {
    return std::make_unique<SelectorOf<ListPicker>>(lowest, facts.slots, arena);
  }
  return std::make_unique<SelectorOf<HeapPicker>>(lowest, UsesPriorities(kind), facts, arena);
}

}  // namespace forebay::server
