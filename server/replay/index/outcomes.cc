#include "server/replay/index/outcomes.h"

#include <algorithm>

#include "core/device/gather.h"
#include "core/util/text.h"

namespace forebay::server {
namespace {

template <typename T>
T* RowOrNull(const Batch& batch, const Column& column, int64_t row) {
  return batch.Has(column.name) ? batch.data<T>(column.name) + row * column.elements() : nullptr;
}

float* Store(std::span<const double> sums, float* target) {
  return std::ranges::transform(sums, target, [](double sum) { return static_cast<float>(sum); })
      .out;
}

}  // namespace

Outcomes::Outcomes(const Schema& stored, int64_t slots, Arena& arena)
    : has_vector_(column::RewardSize(stored) > 1) {
  if (has_vector_) Keep(stored[stored.Find(column::kReward).value()], slots, arena);
  for (const Column& c : stored.columns()) {
    if (column::IsAgentOutcome(c.name) && c.name.ends_with("/reward"))
      AddGroup(stored, c.name.substr(0, c.name.rfind('/')), slots, arena);
  }
  if (!groups_.empty()) stops_ = arena.Take<bool>(slots);
}

size_t Outcomes::Keep(const Column& column, int64_t slots, Arena& arena) {
  copies_.push_back({column, column.bytes(), arena.Take<std::byte>(slots * column.bytes())});
  width_ += column.elements();
  return copies_.size() - 1;
}

void Outcomes::AddGroup(const Schema& stored, const std::string& path, int64_t slots,
                        Arena& arena) {
  std::vector<Column> parts;
  for (const std::string_view part : column::kAgentParts) {
    if (const std::optional<size_t> index = stored.Find(path + std::string(part)))
      parts.push_back(stored[*index]);
  }
  const auto is_flag = [&](const Column& c) {
    return c.dtype == DType::kBool && !c.shape.empty() && c.shape[0] == parts[0].shape[0] &&
           c.elements() == c.shape[0];
  };
  if (parts.size() != std::size(column::kAgentParts) || parts[0].dtype != DType::kFloat32 ||
      parts[0].shape.empty() || parts[0].elements() == 0 ||
      !std::all_of(parts.begin() + 1, parts.end(), is_flag)) {
    unfit_groups_.push_back(path);
    return;
  }
  groups_.push_back({{path + "/discount", DType::kFloat32, parts[1].shape},
                     Keep(parts[0], slots, arena),
                     Keep(parts[1], slots, arena),
                     Keep(parts[2], slots, arena),
                     Keep(parts[3], slots, arena)});
}

void Outcomes::Put(const Batch& values, std::span<const int64_t> plan) {
  for (const auto& [column, size, bytes] : copies_) {
    if (!values.Has(column.name)) continue;
    const std::byte* source = values.data<std::byte>(column.name);
    for (const int64_t slot : plan) {
      if (slot != kZeroRow) std::copy_n(source, size, &bytes[slot * size]);
      source += size;
    }
  }
  if (stops_.empty()) return;
  for (const int64_t slot : plan) {
    if (slot != kZeroRow) NoteStop(static_cast<Slot>(slot));
  }
}

void Outcomes::CopyFrom(const Outcomes& from, std::span<const int64_t> plan) {
  for (Slot slot = 0; slot < std::ssize(plan) && !copies_.empty(); ++slot) {
    for (size_t i = 0; i < copies_.size(); ++i) {
      const int64_t size = copies_[i].row_bytes;
      std::copy_n(&from.copies_[i].bytes[plan[slot] * size], size, &copies_[i].bytes[slot * size]);
    }
    if (!stops_.empty()) NoteStop(slot);
  }
}

void Outcomes::NoteStop(Slot slot) {
  stops_[slot] = std::ranges::any_of(groups_, [&](const Group& group) {
    const Copy& truncated = copies_[group.truncated];
    return std::ranges::any_of(std::span(truncated.Row<uint8_t>(slot), truncated.column.elements()),
                               std::identity());
  });
}

StatusOr<std::vector<Column>> Outcomes::Added(
    absl::FunctionRef<bool(const std::string&)> has) const {
  for (const std::string& path : unfit_groups_) {
    if (!has(path + "/reward")) continue;
    return Invalid(
        "for each agent's return, n_step needs {} as float32, and beside it a bool for each agent "
        "in \"terminated\", \"truncated\" and \"alive\"; or leave it out of columns",
        Quote(path + "/reward"));
  }
  std::vector<Column> added;
  for (const Group& group : groups_) {
    if (has(copies_[group.reward].column.name) || has(group.discount.name))
      added.push_back(group.discount);
  }
  return added;
}

bool Outcomes::Sums(const std::string& name) const {
  return std::ranges::any_of(groups_, [&](const Group& group) {
    return name == copies_[group.reward].column.name ||
           name == copies_[group.terminated].column.name;
  });
}

void Outcomes::SumVectors(const Runs& runs, float* rewards) const {
  std::vector<double> sums(copies_[0].column.elements());
  for (size_t row = 0; row < runs.firsts.size(); ++row) {
    std::ranges::fill(sums, 0);
    double discount = 1;
    auto slot = static_cast<Slot>(runs.firsts[row]);
    for (int64_t step = 0; step < runs.steps[row]; ++step, discount *= runs.gamma) {
      const auto* const reward = copies_[0].Row<float>(slot);
      for (size_t i = 0; i < sums.size(); ++i) sums[i] += discount * reward[i];
      slot = runs.links[slot].after;
    }
    rewards = Store(sums, rewards);
  }
}

float Outcomes::SumAgent(const Group& group, int64_t agent, const Runs& runs, size_t row,
                         std::span<double> sums, bool& terminated) const {
  double discount = runs.steps[row] > 0 ? 1 : 0;
  auto slot = static_cast<Slot>(runs.firsts[row]);
  for (int64_t step = 0; step < runs.steps[row]; ++step, discount *= runs.gamma) {
    const float* const reward = copies_[group.reward].Row<float>(slot) + agent * sums.size();
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += discount * reward[i];
    const auto flag = [&](size_t part) { return copies_[part].Row<uint8_t>(slot)[agent] != 0; };
    terminated = flag(group.terminated);
    // An agent that comes back later begins a new life.
    const bool has_left = !flag(group.alive) && !flag(group.truncated);
    if (terminated || has_left || runs.links[slot].terminated) return 0;
    slot = runs.links[slot].after;
  }
  return static_cast<float>(discount);
}

void Outcomes::SumGroup(const Group& group, const Runs& runs, const Batch& computed,
                        int64_t first_row) const {
  const Column& reward = copies_[group.reward].column;
  auto* rewards = RowOrNull<float>(computed, reward, first_row);
  auto* discounts = RowOrNull<float>(computed, group.discount, first_row);
  auto* ends = RowOrNull<bool>(computed, copies_[group.terminated].column, first_row);
  if (rewards == nullptr && discounts == nullptr && ends == nullptr) return;
  const int64_t agents = reward.shape[0];
  std::vector<double> sums(reward.elements() / agents);
  for (size_t row = 0; row < runs.firsts.size(); ++row) {
    for (int64_t agent = 0; agent < agents; ++agent) {
      std::ranges::fill(sums, 0);
      bool terminated = false;
      const float discount = SumAgent(group, agent, runs, row, sums, terminated);
      if (rewards != nullptr) rewards = Store(sums, rewards);
      if (discounts != nullptr) *discounts++ = discount;
      if (ends != nullptr) *ends++ = terminated;
    }
  }
}

void Outcomes::Sum(const Links& links, std::span<const int64_t> plan, const int64_t* steps,
                   double gamma, const Batch& computed, int64_t first_row) const {
  const Runs runs = {links, plan, steps, gamma};
  if (has_vector_ && computed.Has(column::kReward))
    SumVectors(runs, RowOrNull<float>(computed, copies_[0].column, first_row));
  for (const Group& group : groups_) SumGroup(group, runs, computed, first_row);
}

}  // namespace forebay::server
