#include "server/collector/assembly.h"

#include "core/data/batch_ops.h"
#include "core/data/columns.h"

namespace forebay::server {
namespace {

// Where a worker's frames are among those of all workers.
struct Extent {
  int64_t first_row;
  int64_t steps;
};

struct Plan {
  Shape shape;
  std::vector<int64_t> rows;

  void AddEnv(Extent extent, int64_t env, int64_t envs, int64_t padded_steps) {
    for (int64_t step = 0; step < padded_steps; ++step) {
      rows.push_back(step < extent.steps ? extent.first_row + step * envs + env : kZeroRow);
    }
  }
};

Plan JoinTime(const std::vector<Extent>& extents, EnvLayout layout) {
  Plan plan;
  for (int64_t env = 0; env < layout.envs; ++env) {
    for (const Extent& extent : extents) plan.AddEnv(extent, env, layout.envs, extent.steps);
  }
  if (layout.has_env_axis) plan.shape.push_back(layout.envs);
  plan.shape.push_back(static_cast<int64_t>(plan.rows.size()) / layout.envs);
  return plan;
}

Plan Pad(const std::vector<Extent>& extents, EnvLayout layout, Arrangement arrangement,
         int64_t steps) {
  const auto workers = static_cast<int64_t>(extents.size());
  Plan plan;
  plan.rows.reserve(workers * layout.envs * steps);
  for (const Extent& extent : extents) {
    for (int64_t env = 0; env < layout.envs; ++env) plan.AddEnv(extent, env, layout.envs, steps);
  }
  if (arrangement == Arrangement::kStack) plan.shape.push_back(workers);
  if (layout.has_env_axis) {
    plan.shape.push_back(layout.envs * (arrangement == Arrangement::kJoinEnvs ? workers : 1));
  }
  plan.shape.push_back(steps);
  return plan;
}

StatusOr<Batch> WithMaskAndCut(const Batch& batch, const Plan& plan) {
  static const SchemaPtr kSchema = column::FixedSchema({column::kMask, column::kCut});
  FOREBAY_ASSIGN(const Batch flags, Batch::Allocate(kSchema, plan.shape));
  auto* const mask = flags.data<bool>(column::kMask);
  auto* const cut = flags.data<bool>(column::kCut);
  auto* const traj_id = batch.data<int64_t>(column::kTrajId);
  const auto* const done = batch.data<bool>(column::kDone);
  const int64_t length = plan.shape.back();
  for (int64_t start = 0; start < batch.rows(); start += length) {
    // An episode's frames are never apart, so an equal id on the right is its next step.
    int64_t next_id = -1;
    for (int64_t row = start + length - 1; row >= start; --row) {
      mask[row] = plan.rows[row] != kZeroRow;
      if (!mask[row]) traj_id[row] = -1;
      cut[row] = mask[row] && !done[row] && traj_id[row] != next_id;
      next_id = traj_id[row];
    }
  }
  return batch.With(flags);
}

}  // namespace

StatusOr<Batch> Assemble(const std::vector<std::optional<Batch>>& parts, EnvLayout layout,
                         Arrangement arrangement, int64_t steps) {
  std::vector<Batch> present;
  std::vector<Extent> extents;
  int64_t rows = 0;
  for (const std::optional<Batch>& part : parts) {
    extents.push_back({rows, part ? part->rows() / layout.envs : 0});
    if (!part) continue;
    present.push_back(*part);
    rows += part->rows();
  }
  const bool joins_time = arrangement == Arrangement::kJoinTime ||
                          (arrangement == Arrangement::kJoinEnvs && !layout.has_env_axis);
  const Plan plan =
      joins_time ? JoinTime(extents, layout) : Pad(extents, layout, arrangement, steps);
  FOREBAY_ASSIGN(const Batch frames, Concatenate(present));
  FOREBAY_ASSIGN(const Batch batch, GatherRows(frames, plan.rows, plan.shape));
  return WithMaskAndCut(batch, plan);
}

StatusOr<Batch> ShareOf(const Batch& batch, int64_t rank, int64_t world_size) {
  const int64_t length = batch.shape().back();
  const int64_t lanes = length == 0 ? 0 : batch.rows() / length;
  const auto* const mask = batch.data<bool>(column::kMask);
  Plan plan = {batch.shape()};
  // Adds the rows from `first` up to `end`, padded to the share's length.
  const auto add = [&](int64_t first, int64_t end) {
    for (int64_t row = first; row < first + plan.shape.back(); ++row)
      plan.rows.push_back(row < end && mask[row] ? row : kZeroRow);
  };
  if (lanes < world_size || plan.shape.size() == 1) {
    plan.shape.back() = CeilDivide(length, world_size);
    for (int64_t start = 0; start < batch.rows(); start += length)
      add(start + length * rank / world_size, start + length * (rank + 1) / world_size);
  } else {
    const int64_t own_lanes = CeilDivide(lanes, world_size);
    if (int64_t& envs = plan.shape[plan.shape.size() - 2]; envs % world_size == 0) {
      envs /= world_size;
    } else {
      plan.shape = {own_lanes, length};
    }
    for (int64_t i = 0; i < own_lanes; ++i) add((i * world_size + rank) * length, batch.rows());
  }
  FOREBAY_ASSIGN(const Batch share, GatherRows(batch.Select([](const Column& c) {
                   return c.name != column::kMask && c.name != column::kCut;
                 }),
                                               plan.rows, plan.shape));
  return WithMaskAndCut(share, plan);
}

}  // namespace forebay::server
