#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/batch.h"
#include "core/device/gather.h"
#include "core/device_casts.h"

namespace forebay::server {

// Checks them, and fills in the defaults.
Status ResolveTransforms(TransformList& transforms);

// The DTypeCasts among a table's or a collector's resolved transforms. Immutable.
class Casts {
 public:
  explicit Casts(const TransformList& transforms);

  // Refuses a cast that would meet no column. `added` are those that the way out can add.
  Status CheckColumns(const Schema& schema, std::initializer_list<std::string_view> added) const;

  // The way out.
  CastChain ChainFor(const std::string& name) const;
  Column Outward(Column column) const;
  StatusOr<Batch> Outward(const Batch& on_host) const;

  // The way in. A value that its orig_dtype cannot hold refuses the batch.
  StatusOr<SchemaPtr> Inward(const SchemaPtr& schema) const;
  StatusOr<Batch> Inward(const Batch& on_host) const;

 private:
  struct Cast {
    bool Meets(std::string_view name) const;

    std::string column;
    DType dtype;
    std::optional<DType> orig_dtype;
    double scale;
  };

  // Their scales divide.
  std::vector<CastStep> StepsInward(const Column& given) const;

  std::vector<Cast> casts_;
};

}  // namespace forebay::server
