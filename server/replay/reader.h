#pragma once

#include <span>
#include <vector>

#include "server/replay/contents.h"
#include "server/replay/query.h"

namespace forebay::server {

// Knows the columns of one query's samples, and carries out plans for the stored ones.
class Reader {
 public:
  // Room for a sample, with one axis.
  struct Rows {
    Batch on_host;
    // The same batch for a host table.
    Batch on_device;
  };

  static StatusOr<Reader> Create(Contents& contents, const Query& query);

  // The stored columns that were asked for, and those that sampling adds.
  const SchemaPtr& schema() const { return schema_; }

  StatusOr<Rows> Allocate(int64_t rows) const;

  // Fills the stored columns. `last_steps` is the plan for the next/ columns of n-step returns,
  // whose reward is left to the caller. Waits for a GPU once.
  Status Read(std::span<const int64_t> plan, std::span<const int64_t> last_steps,
              const Rows& rows) const;

 private:
  struct Source {
    size_t target;
    bool from_last_step;
    // Null for a column of the storage, which `column` then is.
    const ImageRing* ring = nullptr;
    bool twin = false;
    size_t column = 0;
  };

  explicit Reader(Contents& contents) : contents_(&contents) {}

  Status Gather(bool from_last_step, std::span<const int64_t> plan, const Batch& target) const;

  Contents* contents_;
  SchemaPtr schema_;
  std::vector<Source> sources_;
};

}  // namespace forebay::server
