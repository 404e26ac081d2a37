#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/batch.h"
#include "core/net/channel.h"

namespace forebay {

// Prefetched samples of one table. Copies share the stream, and destroying the last one refunds the
// unused ones to the rate limit. Thread-safe.
class SampleStream {
 public:
  // Empty once it would wait and every collector that feeds the table has finished. It may be
  // called again after a timeout or an interruption; any other error ends the stream.
  StatusOr<std::optional<Batch>> Next(const Wait& wait = {});
  // Ends the stream now, for all copies, and refunds the unused batches.
  void Close();

 private:
  friend class Table;
  class Prefetcher;

  static StatusOr<SampleStream> Open(std::shared_ptr<Channel> channel, std::string table,
                                     int64_t batch_size, std::optional<int64_t> prefetch,
                                     Device device);
  SampleStream() = default;

  std::shared_ptr<Prefetcher> prefetcher_;
};

}  // namespace forebay
