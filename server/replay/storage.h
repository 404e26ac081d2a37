#pragma once

#include <memory>
#include <span>

#include "core/batch.h"
#include "core/device/stream.h"

namespace forebay::server {

// A table's slots, an array a column, on one device. It knows nothing of what is in them. All
// device work goes down one stream, which orders every read after the writes before it.
// Not thread-safe.
class Storage {
 public:
  static StatusOr<std::unique_ptr<Storage>> Create(SchemaPtr schema, int64_t slots, Device device);

  const Schema& schema() const { return slots_.schema(); }
  int64_t bytes() const { return slots_.bytes(); }

  // Copies host rows, no more than there are slots, to `first_slot` onwards, wrapping at the end.
  // It does not wait for a GPU.
  Status Write(const Batch& rows, int64_t first_slot);

  // Gathers the plan's slots into a host batch. Waits for a GPU once.
  StatusOr<Batch> Read(std::span<const int64_t> plan);

 private:
  Storage(Batch slots, std::unique_ptr<Stream> stream)
      : slots_(std::move(slots)), stream_(std::move(stream)) {}

  Status CopyRows(const Batch& source, const Batch& target);

  Batch slots_;
  // Destroyed first, which waits for its work on the slots.
  std::unique_ptr<Stream> stream_;
};

}  // namespace forebay::server
