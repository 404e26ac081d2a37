#pragma once

#include <memory>
#include <utility>

#include "core/util/out_of_memory.h"
#include "server/runtime/domain.h"

namespace forebay::server {

// Lets an object in a domain have work on bytes done outside it, and go on with the result. If the
// object is destroyed first, the result is dropped. It belongs to the domain.
class Offload {
 public:
  explicit Offload(Domain& domain) : domain_(domain) {}

  // `work` returns a StatusOr, and owns all that it uses. `then` takes that result in the domain,
  // perhaps before Start has returned. `bytes` is about how many the work goes through.
  template <typename Work, typename Then>
  void Start(int64_t bytes, Work work, Then then) {
    constexpr int64_t kLongBytes = 4 << 20;
    domain_.Defer(
        [domain = domain_.shared_from_this(), owner = std::weak_ptr(alive_), work = std::move(work),
         then]() mutable {
          domain->Post([owner, then, result = UnlessOutOfMemory(work)]() mutable {
            if (!owner.expired()) then(std::move(result));
          });
        },
        bytes < kLongBytes ? Domain::Length::kBrief : Domain::Length::kLong);
  }

 private:
  Domain& domain_;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace forebay::server
