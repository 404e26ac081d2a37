#include "server/replay/holds.h"

#include "server/replay/table.h"

namespace forebay::server {

Holds::Holds(Table& table, Scheduler& scheduler)
    : table_(table), clock_(scheduler), wake_(scheduler, [this] { table_.changed().Notify(); }) {}

bool Holds::HasSince(const Id& id) const {
  const auto found = holds_.lower_bound(id);
  return found != holds_.end() && found->first.first == id.first;
}

void Holds::Add(Id id, std::vector<PendingDraw> draws, Duration patience) {
  holds_.emplace(std::move(id), Hold{std::move(draws), clock_.now() + patience});
}

bool Holds::Confirm(const Id& id) {
  const auto held = holds_.extract(id);
  if (held.empty()) return false;
  table_.contents()->ConfirmDraws(held.mapped().draws);
  table_.changed().Notify();
  return true;
}

// All go back at once, so that an ordered sampler merges them in one pass.
template <typename Predicate>
void Holds::ReturnIf(Predicate returns) {
  std::vector<PendingDraw> draws;
  std::erase_if(holds_, [&](const auto& entry) {
    const auto& [id, hold] = entry;
    if (!returns(id, hold)) return false;
    draws.insert(draws.end(), hold.draws.begin(), hold.draws.end());
    return true;
  });
  if (draws.empty()) return;
  table_.contents()->ReturnDraws(draws);
  table_.Refund(std::ssize(draws));
}

bool Holds::Return(const Id& id) {
  const bool held = holds_.contains(id);
  ReturnIf([&](const Id& other, const Hold& /*hold*/) { return other == id; });
  return held;
}

void Holds::ReturnAllOf(const std::string& sender) {
  ReturnIf([&](const Id& id, const Hold& /*hold*/) { return id.first == sender; });
}

void Holds::ReturnAll() {
  ReturnIf([](const Id& /*id*/, const Hold& /*hold*/) { return true; });
}

void Holds::ReturnOverdue(const std::string& asker) {
  ReturnIf([&](const Id& id, const Hold& hold) {
    if (id.first == asker) return false;
    if (hold.due > clock_.now()) wake_.RunBy(hold.due);
    return hold.due <= clock_.now();
  });
}

}  // namespace forebay::server
