#pragma once

#include "client/client.h"

namespace forebay::cli {

inline constexpr double kSolvedReturn = 475;
inline constexpr int64_t kEvaluationEpisodes = 100;

// What the demo's trainer works with.
struct Training {
  Table replay;
  // Async, into `replay`.
  Collector collector;
  // Sync, for greedy evaluations.
  Collector judge;
};

// Creates them, with the table on `device`.
StatusOr<Training> SetUpTraining(const Client& client, const std::string& device, uint64_t seed);

// Trains CartPole until it is solved or its updates run out, showing its progress. Returns the mean
// return of a last evaluation, whose episodes played no part in choosing the weights.
StatusOr<double> Train(const Training& training, uint64_t seed, const Wait& wait);

}  // namespace forebay::cli
