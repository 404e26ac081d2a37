#pragma once

#include <span>
#include <vector>

#include "server/replay/sampling/reader.h"

namespace forebay::server {

struct Sample {
  // In the response buffer's block if it gave one, and otherwise on the host. Its values may be
  // read only once `filled` is complete.
  Batch batch;
  CompletionPtr filled;
  // The values of its column of keys, which are known at once.
  std::shared_ptr<const int64_t> keys;
  // Without the padding.
  int64_t frames = 0;
  // Under max_times_sampled. The caller must confirm or return them.
  std::vector<PendingDraw> draws;
};

struct DrawRequest {
  const Query& query;
  // One for each sample.
  std::span<const double> betas;
  const Reader& reader;
  // May be null.
  ResponseBuffer* response_buffer;
  // For about one sample. The draw corrects it, and keeps it for as long as the memory is in use.
  MemoryBudget::LoanPtr loan;
};

// The host memory that drawing `draws` of `length` rows each takes, beside the samples themselves.
double WorkingBytes(const Query& query, const Reader& reader, int64_t draws, int64_t length);

// Draws the samples, with one gather for all of them. The table must have the data, and give only
// one at a time of episodes or if it `consumes`, under max_times_sampled.
StatusOr<std::vector<Sample>> DrawSamples(const DrawRequest& request, bool consumes,
                                          Contents& contents, Random& random);

}  // namespace forebay::server
