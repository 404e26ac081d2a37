#pragma once

#include <span>
#include <vector>

#include "server/replay/sampling/reader.h"

namespace forebay::server {

struct Sample {
  // In the response buffer's block if it gave one, and otherwise on the host.
  Batch batch;
  // Without the padding.
  int64_t frames = 0;
  // Under max_times_sampled. The caller must confirm or return them.
  std::vector<PendingDraw> draws;
};

// Draws one sample for each beta, with one gather for all of them. The table must have the data,
// and give only one at a time of episodes or under max_times_sampled.
StatusOr<std::vector<Sample>> DrawSamples(const Query& query, std::span<const double> betas,
                                          bool consumes, Contents& contents, const Reader& reader,
                                          Random& random, ResponseBuffer* response_buffer);

}  // namespace forebay::server
