#pragma once

#include <memory>
#include <span>

#include "core/batch.h"
#include "server/replay/storage/copy_queue.h"

namespace forebay::server {

// A fixed number of rows of one schema: a table's plain columns, or the images of one ImageRing.
// How the bytes lie in memory is the store's own affair. It knows nothing of keys, links or calls.
//
// Each method declares its rows to the table's CopyQueue, adds its steps there, and returns before
// they are done. So the caller has the queue hold the memory at the other end, and submits the
// work. A store on a GPU holds a write's host memory itself. A store belongs to its table's domain,
// and its steps may touch only the rows declared.
//
// To add a kind of store, implement this and choose it in AllocateRowStore.
class RowStore {
 public:
  // One column of a read.
  struct Output {
    size_t column;
    // All but its source.
    GatherColumn gather;
  };

  virtual ~RowStore() = default;

  virtual const SchemaPtr& schema() const = 0;
  virtual int64_t rows() const = 0;
  virtual Device device() const = 0;

  // Row i of `values` goes to row plan[i], or nowhere for kZeroRow. `values` is on the host
  // or the store's GPU, and has some or all of the store's columns.
  virtual Status Write(const Batch& values, std::span<const int64_t> plan) = 0;
  // The same for one row of a store with one column.
  virtual Status WriteRow(int64_t row, const std::byte* value) = 0;

  // Gathers the rows that `plan` names, with any casts, into memory on the store's device.
  virtual Status Read(std::span<const Output> outputs, std::span<const int64_t> plan) = 0;
  // Copies whole rows into `values`, on the host: pinned, for a store on a GPU. The plan has no
  // kZeroRow.
  virtual Status ReadRows(std::span<const int64_t> plan, const Batch& values) = 0;
};

// Keeps only the last of several writes to a row, since one launch keeps no order among them.
void DropOverwritten(std::span<int64_t> plan);

// The rows are uninitialised. `queue` is for `device`, and is destroyed before the store.
StatusOr<std::unique_ptr<RowStore>> AllocateRowStore(SchemaPtr schema, int64_t rows, Device device,
                                                     CopyQueue& queue);
// A store whose rows are those of a batch with one axis.
std::unique_ptr<RowStore> ViewAsRowStore(Batch rows, CopyQueue& queue);

}  // namespace forebay::server
