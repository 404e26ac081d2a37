#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/batch.h"
#include "core/data/device_casts.h"
#include "core/device/gather.h"
#include "forebay/v1/batch.pb.h"

namespace forebay::server {

// Checks them, and fills in the defaults.
Status ResolveTransforms(TransformList& transforms);

// Refuses a column's values if a step of `chain` would wrap one, saturate it or make it infinite.
Status CheckFitsCasts(const Column& column, std::span<const std::byte> values,
                      const CastChain& chain);

// The DTypeCasts among a table's or a collector's resolved transforms. Immutable.
class Casts {
 public:
  explicit Casts(const TransformList& transforms);

  bool empty() const { return casts_.empty(); }
  // The value of "sample/uncast": a hash of the scales by which a write divides, or 0 if there are
  // none. Stored values mean the same in two tables only if this is the same. Users save it in
  // files, so it must not change between releases.
  int32_t scales_id() const { return scales_id_; }

  // Refuses a cast that would meet no column. `added` are those that a sample or batch can gain.
  Status CheckColumns(const Schema& schema, std::initializer_list<std::string_view> added) const;

  // Outward casts, for samples and batches.
  CastChain ChainFor(const std::string& name) const;
  Column Outward(Column column) const;
  StatusOr<Batch> Outward(const Batch& on_host) const;

  // Inward casts, for writes. They refuse a value that its orig_dtype cannot hold, and one that
  // could not come out again, so that a gather on any device need check nothing.
  StatusOr<SchemaPtr> Inward(const SchemaPtr& schema) const;
  StatusOr<Batch> Inward(const Batch& on_host) const;
  // Whether those would neither change nor refuse any value of a column, and so need not see it.
  // `sampled` is whether the write has "sample/key".
  bool PassesUnseen(const Column& given, bool sampled) const;
  // The bytes that the inward casts allocate for each byte of a tensor, which need not have been
  // checked.
  double InwardGrowth(const v1::Tensor& tensor) const;
  // For a caller's write to a table whose columns are `stored`. If the batch's "sample/key" are
  // that table's own, its values have come out through every cast, so those without an orig_dtype
  // are undone too.
  StatusOr<Batch> Inward(const Batch& on_host, const Schema& stored,
                         const std::function<bool(int64_t)>& is_own_key) const;
  // For values that are as the table stores them already. It only checks them.
  StatusOr<Batch> Keep(const Batch& on_host) const;
  // For values that have come out of such a table through every cast.
  StatusOr<Batch> Undo(const Batch& on_host, const Schema& stored) const;

 private:
  struct Cast {
    bool Meets(std::string_view name) const;

    std::string column;
    DType dtype;
    std::optional<DType> orig_dtype;
    double scale;
  };

  // Their scales divide. With `sampled_from`, the dtype that the column is stored in, every cast
  // is undone.
  std::vector<CastStep> StepsInward(const Column& given,
                                    std::optional<DType> sampled_from = {}) const;
  // For a batch with "sample/uncast".
  StatusOr<Batch> InwardFromStored(const Batch& on_host) const;
  StatusOr<Batch> ApplyInward(
      const Batch& on_host,
      const std::function<std::vector<CastStep>(const Column&)>& steps_for) const;

  std::vector<Cast> casts_;
  int32_t scales_id_ = 0;
};

}  // namespace forebay::server
