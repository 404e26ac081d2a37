#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/util/mutex.h"
#include "forebay/v1/status.pb.h"
#include "prometheus/metric_family.h"

namespace forebay::server {

// Shares max_worker_labels out, first come first served. A collector keeps its share for as long
// as it exists, since a worker that moved into the sum would look like a burst of frames.
// Thread-safe.
class WorkerLabels {
 public:
  explicit WorkerLabels(int limit) : limit_(limit) {}

  // For each collector, how many of its first workers have series of their own.
  std::map<std::string, int> Share(const v1::ServerStatus& status);

 private:
  const int limit_;
  Mutex mutex_;
  std::map<std::string, int> shares_ ABSL_GUARDED_BY(mutex_);
};

// Words a status as metrics. They are made at scrape time from the counts that `forebay status`
// shows, so hot paths never touch Prometheus and a deleted table leaves no series behind.
// Counters are less those of `at_start`, whose tables and collectors are among those of `status`.
std::vector<prometheus::MetricFamily> ToMetricFamilies(const v1::ServerStatus& status,
                                                       WorkerLabels& worker_labels,
                                                       const v1::ServerStatus& at_start = {});

}  // namespace forebay::server
