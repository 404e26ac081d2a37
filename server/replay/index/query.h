#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/util/status.h"
#include "forebay/v1/options.pb.h"
#include "server/config/kinds.h"

namespace forebay::server {

// The frames at which a slice of one length, or a whole episode, can begin.
struct Starts {
  // In place of a length.
  static constexpr int64_t kWholeEpisodes = 0;

  bool operator==(const Starts&) const = default;

  int64_t length = kWholeEpisodes;
  bool across_episodes = false;
};

// What a sampler asks for, checked against its table's options: see DrawOptions.
struct Query {
  static StatusOr<Query> Create(int64_t batch_size, const v1::DrawOptions& options,
                                const v1::TableOptions& table, const TableKinds& kinds);

  bool has_time_axis() const { return slice_len > 0 || episodes; }
  bool has_mask() const { return pad || burn_in > 0 || episodes; }
  // The rows of each draw. Episodes have their own.
  int64_t length() const { return std::max<int64_t>(burn_in + slice_len, 1); }
  // Those of the SliceIndex that the query draws from. Empty if any frame will do.
  std::optional<Starts> starts() const;
  // The draws that one admission is for.
  int64_t draws_admitted() const { return batch_size * (owed ? 1 : ranks); }
  // Under max_times_sampled, a batch is sure to be filled if this many draws of frames are left.
  int64_t draws_needed() const {
    return (draws_admitted() - 1) * std::max<int64_t>(slice_len, 1) + 1;
  }

  int64_t batch_size = 1;
  // 0 for none, as is slice_len.
  int64_t n_step = 0;
  double gamma = 1;
  int64_t slice_len = 0;
  bool pad = false;
  int64_t burn_in = 0;
  bool episodes = false;
  bool has_weights = false;
  double beta = 0;
  bool normalize_by_batch = false;
  std::vector<std::string> columns;
  bool step_keys = false;
  bool across_episodes = false;
  std::vector<std::string> future;
  // The rank that draws a batch first is admitted on behalf of all. The others are then `owed` one.
  int64_t ranks = 1;
  bool owed = false;
};

Status CheckBeta(double beta);

// Refuses a query that would wait for ever on a table with these options.
Status CheckServable(const Query& query, const v1::TableOptions& table, const TableKinds& kinds);

}  // namespace forebay::server
