#pragma once

#include <vector>

#include "forebay/v1/status.pb.h"
#include "prometheus/metric_family.h"

namespace forebay::server {

// Words a status as metrics. They are made at scrape time from the counts that `forebay status`
// shows, so hot paths never touch Prometheus and a deleted table leaves no series behind.
std::vector<prometheus::MetricFamily> ToMetricFamilies(const v1::ServerStatus& status);

}  // namespace forebay::server
