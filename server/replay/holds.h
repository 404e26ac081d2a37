#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "server/replay/contents.h"
#include "server/runtime/scheduler.h"

namespace forebay::server {

class Table;

// The samples of a table with max_times_sampled that are on their way to a client. Their frames
// stay stored, hidden from other samplers, until the client confirms that it has them. A sample
// that is returned instead is as if it had not been drawn. A client whose sample was returned
// learns of that when it confirms, so returning one is always safe. Not thread-safe.
class Holds {
 public:
  // As in v1::RequestId.
  using Id = std::pair<std::string, int64_t>;

  Holds(Table& table, Scheduler& scheduler);

  bool empty() const { return holds_.empty(); }
  // Whether the sender has a hold with this number or a higher one.
  bool HasSince(const Id& id) const;

  // `id` is new. After `patience`, another sampler may take the frames.
  void Add(Id id, std::vector<PendingDraw> draws, Duration patience);
  // Both return whether the sample was still held.
  bool Confirm(const Id& id);
  bool Return(const Id& id);

  void ReturnAllOf(const std::string& sender);
  // For whatever needs every frame to be in its place: a checkpoint, a deletion, a new capacity.
  void ReturnAll();
  // Returns other senders' overdue samples, and has the table's callers woken when the next is due.
  void ReturnOverdue(const std::string& asker);

 private:
  struct Hold {
    std::vector<PendingDraw> draws;
    Time due;
  };

  template <typename Predicate>
  void ReturnIf(Predicate returns);

  Table& table_;
  const Scheduler& clock_;
  std::map<Id, Hold> holds_;
  Task wake_;
};

}  // namespace forebay::server
