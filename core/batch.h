#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "core/data/schema.h"
#include "core/device/device.h"
#include "core/device/memory.h"

namespace forebay {

class Stream;
class Transfer;

// A caller's array, borrowed for the length of one call.
struct Array {
  // `values` is any contiguous container; `shape` is that of one frame.
  template <typename Container>
  static Array Of(std::string name, const Container& values, Shape shape = {}) {
    const std::span span(values);
    using Element = typename decltype(span)::value_type;
    return {{std::move(name), DTypeOf<Element>(), std::move(shape)}, std::as_bytes(span)};
  }

  Column column;
  std::span<const std::byte> data;
};

// Named arrays that share their leading axes. Copies share the data, which stays valid and
// unchanged for as long as any of them lives, unless it is given as `out`. Const methods may be
// called from any thread.
class Batch {
 public:
  // No columns and no axes.
  Batch();

  // Adopts one buffer a column, in the schema's order. The caller vouches for their sizes.
  Batch(SchemaPtr schema, Shape shape, std::vector<Buffer> columns, Place place = {});

  // Uninitialised, in one pooled allocation, with every column aligned to 64 bytes.
  static StatusOr<Batch> Allocate(SchemaPtr schema, Shape shape, Place place = {});

  // Copies the arrays. Weights are a batch with the shape {}.
  static StatusOr<Batch> FromArrays(Shape shape, const std::vector<Array>& arrays);

  // The same with no copy, for arrays on `device` that outlast the call which takes the view.
  static StatusOr<Batch> View(Shape shape, const std::vector<Array>& arrays, Device device);

  const Schema& schema() const { return *schema_; }
  const SchemaPtr& shared_schema() const { return schema_; }
  const Shape& shape() const { return shape_; }
  // The product of the shape, padding included.
  int64_t rows() const { return rows_; }
  int64_t bytes() const;
  // Of one column, by its position in the schema.
  int64_t bytes(size_t index) const {
    return schema()[index].CountIn(shape_, rows_) * schema()[index].bytes();
  }
  // Where the columns are, except "sample/key", which is always on the host.
  Device device() const { return place_.device; }
  bool is_pinned() const { return place_.pinned; }
  bool Has(std::string_view name) const { return schema_->Find(name).has_value(); }

  // A host column, flattened. Fails if it is missing, of another dtype or on a GPU.
  template <typename T>
  StatusOr<std::span<const T>> Values(std::string_view name) const {
    FOREBAY_ASSIGN(const size_t index, FindReadable(name, DTypeOf<T>()));
    return std::span(reinterpret_cast<const T*>(data(index)), bytes(index) / sizeof(T));
  }

  // A column's address on its device, by its position in the schema. Only the code that allocated
  // a batch may write to it, and only before sharing it.
  std::byte* data(size_t index) const { return columns_[index].get(); }
  // The same with a share in its ownership.
  const Buffer& buffer(size_t index) const { return columns_[index]; }
  // The address by name, for a column known to exist and to hold T.
  template <typename T>
  T* data(std::string_view name) const {
    return reinterpret_cast<T*>(data(schema_->Find(name).value()));
  }

  // Returns this batch if it is there already. Otherwise waits once, for its own copies only; or
  // with `non_blocking` not at all, and the result may be read only after Wait.
  StatusOr<Batch> To(Device device, bool non_blocking = false) const;
  Status Wait() const;
  // Whether its copies are done, so that Wait would not block.
  StatusOr<bool> Arrived() const;
  // For a GPU or pinned batch that the caller's own kernels or copies use. The stream waits for the
  // copies into it, though the caller does not; later casts from a GPU wait for the stream; and its
  // memory is not reused until the stream is done with it. The stream must exist until then. `gpu`
  // is the stream's: by default the batch's, or for a pinned one the current GPU.
  Status UseOn(ForeignStream stream, std::optional<Device> gpu = std::nullopt) const;
  // As UseOn for a GPU batch, and the stream also waits for the others that use it.
  Status ReadOn(ForeignStream stream) const;
  // Copies a GPU batch in the order of the caller's stream, to its GPU or to pinned memory. It does
  // not wait, and later work of the batch's streams may overwrite the original.
  StatusOr<Batch> CopyOn(ForeignStream stream, Place place) const;
  // Overwrites `out`, which has the same columns, shape and device. On a GPU that happens in the
  // order of the stream and of those that use `out`, except for "sample/key". The result has no
  // columns, and holds this batch until it has Arrived.
  StatusOr<Batch> CopyInto(const Batch& out, ForeignStream stream) const;
  // False if Wait is sure to return at once.
  bool in_transfer() const { return transfer_ != nullptr; }

  // A copy in pinned host memory. With no GPU it changes nothing, and warns once.
  StatusOr<Batch> PinMemory() const;

  // A copy of a host batch in another kind of host memory.
  StatusOr<Batch> CopyOnHost(Place place) const;

  // Views, which copy no data. Rows counts in row-major order and gives the shape {count}, so it
  // leaves per-slice columns out.
  Batch Rows(int64_t first, int64_t count) const;
  // `shape` has as many rows, and there is no per-slice column.
  Batch Reshaped(Shape shape) const;
  Batch Select(const std::function<bool(const Column&)>& keep) const;
  // Adds the columns of `other`, which has as many rows.
  StatusOr<Batch> With(const Batch& other) const;

 private:
  friend Status CopyColumns(Stream& stream, const Batch& source, const Batch& target);

  StatusOr<size_t> FindReadable(std::string_view name, DType dtype) const;
  StatusOr<Batch> StartTransfer(Device device) const;
  // Queues the copies of all columns but the keys, and returns `target` with their transfer, which
  // keeps `held`. An end that the caller's stream uses is fenced instead: to keep it would tie
  // Forebay to that stream after the caller has let go of both.
  StatusOr<Batch> StartCopy(Stream& stream, Batch target, std::vector<Batch> held) const;
  // Adds a copy of the keys of `source`, if it has any.
  StatusOr<Batch> WithKeysOf(const Batch& source) const;
  // The stream's later work follows the copies into this batch.
  Status Precede(StreamUser user) const;

  SchemaPtr schema_;
  Shape shape_;
  int64_t rows_ = 1;
  std::vector<Buffer> columns_;
  Place place_;
  // It is a view of some of the rows, so what follows a column may not be padding.
  bool partial_ = false;
  // Set while copies into the columns may be running.
  std::shared_ptr<Transfer> transfer_;
};

// Queues the copies between two batches of the same columns, but for "sample/key". Columns that lie
// side by side at both ends take one copy.
Status CopyColumns(Stream& stream, const Batch& source, const Batch& target);

}  // namespace forebay
