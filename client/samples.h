#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "core/batch.h"
#include "core/net/channel.h"
#include "forebay/v1/service.pb.h"

namespace forebay {

class Receiver;

// N-step returns, slices, beta and columns: see options.proto.
using DrawOptions = v1::DrawOptions;

struct SamplesOptions {
  DrawOptions draw;
  // This process's device for the results. Unset: the table's DeviceCast's, or else the host.
  std::optional<std::string> device;
  // Batches drawn ahead; with 0, each is drawn when it is asked for. Unset: 0 for a table with
  // max_times_sampled or without_replacement, 2 where priorities steer the draws, and otherwise
  // from 2 up to about 4 MiB of them (16 MiB of large ones), as the trainer proves fast. On the
  // table's own GPU they are at least 16, or 128 MiB. They are drawn anew after this client's
  // Clear, or its Update of one of their frames. Except under without_replacement, they also are
  // when it deletes one of their frames, and once a quarter of the table has changed.
  std::optional<int64_t> prefetch;
  // In place of draw.beta: each batch's, by its number from 0. It is called by Samples and Next, on
  // their threads, once a batch and ahead of time.
  std::function<double(int64_t)> beta_schedule;
  // For opening the stream. Next has its own.
  Wait wait;
  // As in SampleOptions, for every batch.
  std::optional<Batch> out;
  // For one process of several that must get equally many batches. Such a stream prefetches at
  // least one, and ends with its connection.
  std::optional<v1::Rank> rank;
};

// Samples of one table, one after another. Copies share the stream, and destroying the last one
// refunds unused prefetches to the rate limit. Thread-safe.
class SampleStream {
 public:
  // Empty once it would wait and every collector that feeds the table has finished. It may be
  // called again after a timeout or an interruption, or while the connection is being got back; any
  // other error ends the stream. `stream` is as in SampleOptions.
  StatusOr<std::optional<Batch>> Next(const Wait& wait = {}, ForeignStream stream = kLegacyStream);
  // Waits or fails as Next would, and takes no batch. False if the stream has ended.
  StatusOr<bool> AwaitNext(const Wait& wait = {});
  // Ends the stream now, for all copies, and refunds the unused batches.
  void Close();

 private:
  friend class Table;
  class State;

  // Waits for what the table's handle has sent without waiting.
  using Settle = std::function<Status(const Wait&)>;

  static StatusOr<SampleStream> Open(std::shared_ptr<Channel> channel,
                                     std::shared_ptr<Receiver> receiver, Settle settle,
                                     std::string table, int64_t batch_size,
                                     const SamplesOptions& options, bool consumes);
  SampleStream() = default;

  std::shared_ptr<State> state_;
};

}  // namespace forebay
