#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "core/util/clock.h"
#include "forebay/v1/status.pb.h"

namespace forebay::cli {

// Words a daemon's statuses, taken one after another, as the lines of `forebay top`. Rates are
// those between the last two.
class TopView {
 public:
  void Add(v1::ServerStatus status, Time taken);

  // With too few rows for all workers, those in trouble come first, and the rest are counted.
  std::vector<std::string> Lines(size_t rows) const;

 private:
  v1::ServerStatus now_;
  // Empty if its counts are not those that `now_` went on from.
  v1::ServerStatus before_;
  Time taken_;
  double seconds_ = 0;
  // Each collector's recent mean returns, by its name.
  std::map<std::string, std::deque<double>> returns_;
};

}  // namespace forebay::cli
