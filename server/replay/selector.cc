#include "server/replay/selector.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "server/replay/slot_heap.h"

namespace forebay::server {
namespace {

// Slots with no gaps between them, in no particular order.
class PackedSelector : public Selector {
 public:
  PackedSelector(int64_t slots, Arena& arena)
      : members_(arena.Take<Slot>(slots)), places_(arena.Take<Slot>(slots)) {}

 protected:
  void Put(Slot place, Slot slot) {
    members_[place] = slot;
    places_[slot] = place;
  }

  void Swap(Slot a, Slot b) {
    const Slot moved = members_[a];
    Put(a, members_[b]);
    Put(b, moved);
  }

  std::span<Slot> members_;
  std::span<Slot> places_;
  Slot size_ = 0;
};

class UniformSelector final : public PackedSelector {
 public:
  using PackedSelector::PackedSelector;

  void Insert(Slot slot) override { Put(size_++, slot); }
  void Remove(Slot slot) override { Put(places_[slot], members_[--size_]); }

  void Pick(Random& random, std::span<Slot> picks) override {
    for (Slot& pick : picks) pick = members_[random.Below(size_)];
  }
};

// Picks every slot once before any is picked again. A new one joins the pass that is under way.
class WithoutReplacementSelector final : public PackedSelector {
 public:
  using PackedSelector::PackedSelector;

  void Insert(Slot slot) override {
    Put(size_, slot);
    Swap(size_++, unpicked_++);
  }

  void Remove(Slot slot) override {
    if (places_[slot] < unpicked_) Swap(places_[slot], --unpicked_);
    Swap(places_[slot], --size_);
  }

  void Pick(Random& random, std::span<Slot> picks) override {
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

 private:
  // They come first among the members.
  Slot unpicked_ = 0;
};

// The oldest or the newest, of slots that arrive in the order of their keys.
class ListSelector final : public Selector {
 public:
  ListSelector(bool oldest, int64_t slots, Arena& arena)
      : picks_oldest_(oldest), nodes_(arena.Take<Node>(slots)) {}

  void Insert(Slot slot) override {
    nodes_[slot] = {newest_, kNoSlot};
    (newest_ == kNoSlot ? oldest_ : nodes_[newest_].newer) = slot;
    newest_ = slot;
  }

  void Remove(Slot slot) override {
    const auto [older, newer] = nodes_[slot];
    (older == kNoSlot ? oldest_ : nodes_[older].newer) = newer;
    (newer == kNoSlot ? newest_ : nodes_[newer].older) = older;
  }

  void Pick(Random& /*random*/, std::span<Slot> picks) override {
    std::fill(picks.begin(), picks.end(), picks_oldest_ ? oldest_ : newest_);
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
class HeapSelector final : public Selector {
 public:
  HeapSelector(bool lowest, bool by_priority, const FrameFacts& facts, Arena& arena)
      : sign_(lowest ? 1 : -1),
        by_priority_(by_priority),
        facts_(facts),
        heap_(facts.slots, arena) {}

  void Insert(Slot slot) override {
    const int64_t key = facts_.keys.KeyOf(slot);
    const double score = by_priority_ ? facts_.priorities[slot] : static_cast<double>(key);
    heap_.Insert({sign_ * score, key, slot});
  }

  void Remove(Slot slot) override { heap_.Remove(slot); }

  void OnPriorityChanged(Slot slot) override {
    Remove(slot);
    Insert(slot);
  }

  void Pick(Random& /*random*/, std::span<Slot> picks) override {
    std::fill(picks.begin(), picks.end(), heap_.top().slot);
  }

 private:
  const double sign_;
  const bool by_priority_;
  const FrameFacts& facts_;
  SlotHeap heap_;
};

class PrioritizedSelector final : public Selector {
 public:
  PrioritizedSelector(const FrameFacts& facts, Arena& arena)
      : facts_(facts), tree_(facts.slots, arena) {}

  void Insert(Slot slot) override { tree_.Set(slot, MassOf(facts_.priorities[slot])); }
  void Remove(Slot slot) override { tree_.Set(slot, 0); }
  void OnPriorityChanged(Slot slot) override { Insert(slot); }

  void Pick(Random& random, std::span<Slot> picks) override {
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

  SumTree* masses() override { return &tree_; }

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

}  // namespace

std::unique_ptr<Selector> MakeSelector(std::string_view kind, const FrameFacts& facts,
                                       Arrival arrival, Arena& arena) {
  if (kind == "none") return nullptr;
  if (kind == "uniform") return std::make_unique<UniformSelector>(facts.slots, arena);
  if (kind == "prioritized") return std::make_unique<PrioritizedSelector>(facts, arena);
  if (kind == "without_replacement") {
    return std::make_unique<WithoutReplacementSelector>(facts.slots, arena);
  }
  const bool lowest = kind == "fifo" || kind == "min_heap";
  if (!UsesPriorities(kind) && arrival == Arrival::kInKeyOrder) {
    return std::make_unique<ListSelector>(lowest, facts.slots, arena);
  }
  return std::make_unique<HeapSelector>(lowest, UsesPriorities(kind), facts, arena);
}

}  // namespace forebay::server
