#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/samples.h"
#include "core/batch.h"
#include "core/net/channel.h"
#include "forebay/v1/status.pb.h"

namespace forebay {

struct SampleOptions {
  // This process's device for the result. Unset: the host.
  std::optional<std::string> device;
  Wait wait;
};

struct SamplesOptions {
  std::optional<std::string> device;
  // Batches drawn ahead. Unset: about 4 MiB of them, and at least 2.
  std::optional<int64_t> prefetch;
};

// A handle on a daemon's table. Thread-safe.
class Table {
 public:
  const std::string& name() const { return name_; }
  StatusOr<v1::TableStatus> GetStatus(const Wait& wait = {}) const;
  StatusOr<int64_t> Size(const Wait& wait = {}) const;

  // Writes a batch of any rank, from any device, whole or not at all. Returns the keys of its real
  // frames. Waits while the rate limit holds writers.
  StatusOr<std::vector<int64_t>> Extend(const Batch& batch, const Wait& wait = {}) const;
  // Writes one frame: a batch of shape {}.
  StatusOr<int64_t> Add(const Batch& row, const Wait& wait = {}) const;

  // Waits for min_size and the rate limit.
  StatusOr<Batch> Sample(int64_t batch_size, const SampleOptions& options = {}) const;
  // The fast way to sample: batches are drawn, sent and cast ahead of the trainer.
  StatusOr<SampleStream> Samples(int64_t batch_size, const SamplesOptions& options = {}) const;

  // With no rate, lifts the limit.
  Status SetRateLimit(std::optional<double> samples_per_insert,
                      std::optional<double> tolerance = std::nullopt, const Wait& wait = {}) const;

 private:
  friend class Client;

  Table(std::shared_ptr<Channel> channel, std::string name)
      : channel_(std::move(channel)), name_(std::move(name)) {}

  std::shared_ptr<Channel> channel_;
  std::string name_;
};

}  // namespace forebay
