#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/batch.h"
#include "core/net/channel.h"
#include "forebay/v1/service.pb.h"

namespace forebay {

class Receiver;

// One rank's shares of a collector's batches: see v1::Rank. Copies share the rank, and destroying
// the last one leaves the group. Thread-safe.
class RankBatches {
 public:
  // As Collector::Next. It waits for all ranks to ask.
  StatusOr<std::optional<Batch>> Next(const Wait& wait = {}) const;
  // Leaves the group now, for all copies.
  void Close() const;

 private:
  friend class Collector;
  class State;

  static StatusOr<RankBatches> Join(Channel& channel, std::shared_ptr<Receiver> receiver,
                                    const std::string& collector, const v1::Rank& rank,
                                    Device device, const Wait& wait);
  RankBatches() = default;

  std::shared_ptr<State> state_;
};

}  // namespace forebay
