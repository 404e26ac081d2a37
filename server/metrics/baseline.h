#pragma once

#include <map>
#include <memory>
#include <string>

#include "forebay/v1/status.pb.h"
#include "server/catalog.h"

namespace forebay::server {

// The tables and collectors as they were when the daemon started. Counters are reported less these
// counts: Prometheus takes a counter that has fallen for one that began at 0, so one that a crash
// had set back to its checkpoint would look like a burst. It is made before the daemon serves,
// and is thread-safe from then on.
class CounterBaseline {
 public:
  explicit CounterBaseline(const Catalog& catalog);

  // Without those that were deleted since, even if their names are in use again.
  v1::ServerStatus Remaining() const;

 private:
  const Catalog& catalog_;
  v1::ServerStatus status_;
  std::map<std::string, std::weak_ptr<Table>> tables_;
  std::map<std::string, std::weak_ptr<Collector>> collectors_;
};

}  // namespace forebay::server
