#pragma once

#include "forebay/v1/checkpoint.pb.h"
#include "server/replay/table.h"

namespace forebay::server {

// Between a table and its part of a checkpoint. It leaves the frames to ContentsSnapshot and
// ContentsRestorer. The caller is in the table's domain.
class TableCodec {
 public:
  static void Save(const Table& table, v1::SavedTable& saved);
  // For a new table. If that has a schema, its memory is reserved on `device`.
  static Status Restore(const v1::SavedTable& saved, Device device, const Restoring& restoring,
                        Table& table);

 private:
  static void Save(const RateLimiter& limiter, v1::SavedRateLimiter& saved);
  static Status Restore(const v1::SavedRateLimiter& saved, RateLimiter& limiter);
  static void Save(const KeyRanges& own, v1::SavedTable& saved);
  static Status Restore(const v1::SavedTable& saved, const Restoring& restoring,
                        IdAllocator& id_allocator, KeyRanges& own);
};

}  // namespace forebay::server
