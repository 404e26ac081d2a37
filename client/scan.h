#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/batch.h"
#include "core/net/wait.h"
#include "forebay/v1/service.pb.h"

namespace forebay {

class Receiver;

struct ReadOptions {
  // As in DrawOptions. With none, a scan or an episode also has the columns by which a write of it
  // links the frames again: see GetFramesRequest.links.
  std::vector<std::string> columns;
  // Gives the values as they are stored, without the table's DTypeCasts.
  bool uncast = false;
  // As in SampleOptions.
  std::optional<std::string> device;
  Wait wait;
};

// Reads the frames or episodes that a table had when it was made, and still has. Copies share their
// place. Thread-safe.
class TableScan {
 public:
  // Empty after the last. A call that fails may be made again, and skips nothing.
  StatusOr<std::optional<Batch>> Next(const Wait& wait = {}) const;

 private:
  friend class Table;
  class State;

  // Each read is `request` with the next `keys_at_once` of the keys.
  TableScan(std::shared_ptr<Receiver> receiver, v1::GetFramesRequest request, Device device,
            v1::KeyRuns keys, int64_t keys_at_once);

  std::shared_ptr<State> state_;
};

}  // namespace forebay
