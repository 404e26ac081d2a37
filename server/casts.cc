#include "server/casts.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/batch_ops.h"
#include "core/columns.h"
#include "core/device/convert.h"
#include "server/checks.h"

namespace forebay::server {
namespace {

constexpr int kMaxTransforms = 1024;
constexpr std::string_view kTwinPrefix = "next/";

Status CheckDTypeName(const char* key, const std::string& name) {
  std::vector<std::string> names;
  for (int32_t number = 1; IsDType(number); ++number)
    names.emplace_back(NameOf(static_cast<DType>(number)));
  return OneOf(key, name, names);
}

// `casts_of` counts by column.
Status ResolveCast(v1::DTypeCast& cast, std::map<std::string, int>& casts_of) {
  FOREBAY_TRY(CheckName("column", cast.column()));
  if (cast.column() == column::kKey) return Invalid("keys are always int64");
  FOREBAY_TRY(CheckDTypeName("dtype", cast.dtype()));
  if (cast.has_orig_dtype()) FOREBAY_TRY(CheckDTypeName("orig_dtype", cast.orig_dtype()));
  if (!cast.has_scale()) cast.set_scale(1);
  if (!std::isnormal(cast.scale()))
    return Invalid("scale is {}; it must be finite, and not 0 or next to it", cast.scale());
  for (const std::string& name : {cast.column(), std::string(kTwinPrefix) + cast.column()}) {
    const Column* const fixed = column::Fixed(name);
    if (fixed != nullptr && cast.has_orig_dtype() && cast.orig_dtype() != NameOf(fixed->dtype)) {
      return Invalid("orig_dtype is {}, but {} is always stored as {}", cast.orig_dtype(),
                     Quote(name), NameOf(fixed->dtype));
    }
    if (++casts_of[name] > CastChain::kMaxSteps) {
      return Invalid("a column can have at most {} casts", CastChain::kMaxSteps);
    }
  }
  return OkStatus();
}

// One step of the way in, for a whole column.
Status CastInward(const std::byte* from, DType dtype, int64_t count, CastStep step, std::byte* to) {
  for (int64_t i = 0; i < count; ++i, from += SizeOf(dtype), to += SizeOf(step.dtype)) {
    const double given = convert::LoadReal(from, dtype);
    const double wanted = step.scale == 1 ? given : given / step.scale;
    step.scale == 1 ? convert::Convert(from, dtype, to, step.dtype)
                    : convert::StoreScaled(to, step.dtype, wanted);
    const double stored = convert::LoadReal(to, step.dtype);
    const bool fits = step.dtype == DType::kBool ? stored == wanted
                      : IsFloat(step.dtype)      ? std::isinf(stored) == std::isinf(given)
                                                 : std::abs(stored - wanted) < 1;
    if (fits) continue;
    return Invalid(
        "{} cannot hold {}{}", NameOf(step.dtype), given,
        step.scale == 1 ? "" : fmt::format(" divided by the scale, which is {:g}", wanted));
  }
  return OkStatus();
}

// `column` has one, of a name that `batch` has too.
StatusOr<Batch> Replace(const Batch& batch, const Batch& column) {
  return batch.Select([&](const Column& c) { return !column.Has(c.name); }).With(column);
}

StatusOr<Batch> AllocateLike(const Batch& batch, Column column, DType dtype) {
  column.dtype = dtype;
  FOREBAY_ASSIGN(SchemaPtr schema, Schema::Create({std::move(column)}));
  return Batch::Allocate(std::move(schema), batch.shape(), {batch.device()});
}

}  // namespace

Status ResolveTransforms(TransformList& transforms) {
  FOREBAY_TRY(InRange("the number of transforms", transforms.size(), 0, kMaxTransforms));
  std::map<std::string, int> casts_of;
  for (v1::Transform& transform : transforms) {
    if (transform.has_dtype_cast()) {
      v1::DTypeCast& cast = *transform.mutable_dtype_cast();
      FOREBAY_TRY(Within("the DTypeCast of " + Quote(cast.column()), ResolveCast(cast, casts_of)));
    } else if (transform.has_device_cast()) {
      const v1::DeviceCast& cast = transform.device_cast();
      FOREBAY_TRY(Within("DeviceCast", Device::CheckSpelling(cast.device())));
      if (cast.has_orig_device())
        FOREBAY_TRY(Within("DeviceCast", Device::CheckSpelling(cast.orig_device())));
    } else {
      return Invalid("a transform must have device_cast or dtype_cast");
    }
  }
  return OkStatus();
}

Casts::Casts(const TransformList& transforms) {
  for (const v1::Transform& transform : transforms) {
    if (!transform.has_dtype_cast()) continue;
    const v1::DTypeCast& cast = transform.dtype_cast();
    casts_.push_back({cast.column(), DTypeNamed(cast.dtype()).value(),
                      DTypeNamed(cast.orig_dtype()), cast.scale()});
  }
}

bool Casts::Cast::Meets(std::string_view name) const {
  return name == column ||
         (name.starts_with(kTwinPrefix) && name.substr(kTwinPrefix.size()) == column);
}

Status Casts::CheckColumns(const Schema& schema,
                           std::initializer_list<std::string_view> added) const {
  if (casts_.empty()) return OkStatus();
  std::vector<std::string> names = schema.Names();
  names.insert(names.end(), added.begin(), added.end());
  for (const Cast& cast : casts_) {
    if (std::any_of(names.begin(), names.end(), [&](const auto& name) { return cast.Meets(name); }))
      continue;
    return Invalid("a DTypeCast is for the column {}, but the frames have {}", Quote(cast.column),
                   Abridge(QuoteAll(schema.Names()), 1000));
  }
  return OkStatus();
}

CastChain Casts::ChainFor(const std::string& name) const {
  CastChain chain;
  for (const Cast& cast : casts_) {
    if (cast.Meets(name)) chain.steps[chain.count++] = {cast.dtype, cast.scale};
  }
  return chain;
}

Column Casts::Outward(Column column) const {
  const CastChain chain = ChainFor(column.name);
  if (chain.count > 0) column.dtype = chain.steps[chain.count - 1].dtype;
  return column;
}

StatusOr<Batch> Casts::Outward(const Batch& on_host) const {
  Batch result = on_host;
  for (size_t i = 0; i < on_host.schema().size() && !casts_.empty(); ++i) {
    const Column& given = on_host.schema()[i];
    const CastChain chain = ChainFor(given.name);
    if (chain.count == 0) continue;
    FOREBAY_ASSIGN(const Batch cast, CastColumn(on_host, i, Outward(given), chain));
    FOREBAY_ASSIGN(result, Replace(result, cast));
  }
  return result;
}

std::vector<CastStep> Casts::StepsInward(const Column& given) const {
  std::vector<CastStep> steps;
  if (given.name.starts_with("sample/")) return steps;
  const bool in_outward_form = given.dtype == Outward(given).dtype;
  for (const Cast& cast : casts_) {
    if (!cast.Meets(given.name) || !cast.orig_dtype) continue;
    // Whole numbers where floats were due are an env's raw pixels or the like. They were never
    // scaled, and have only the casts before this one to undo.
    const bool raw = !in_outward_form && !IsFloat(given.dtype) && !IsFloat(*cast.orig_dtype) &&
                     IsFloat(cast.dtype);
    steps.push_back({*cast.orig_dtype, raw ? 1 : cast.scale});
    if (raw) break;
  }
  std::reverse(steps.begin(), steps.end());
  return steps;
}

StatusOr<SchemaPtr> Casts::Inward(const SchemaPtr& schema) const {
  if (casts_.empty()) return schema;
  std::vector<Column> columns = schema->columns();
  for (Column& column : columns) {
    for (const CastStep& step : StepsInward(column)) column.dtype = step.dtype;
  }
  return Schema::Create(std::move(columns));
}

StatusOr<Batch> Casts::Inward(const Batch& on_host) const {
  Batch result = on_host;
  for (size_t i = 0; i < on_host.schema().size() && !casts_.empty(); ++i) {
    const Column& given = on_host.schema()[i];
    for (const CastStep& step : StepsInward(given)) {
      const DType dtype = result.schema()[i].dtype;
      if (step.dtype == dtype && step.scale == 1) continue;
      FOREBAY_ASSIGN(const Batch cast, AllocateLike(on_host, given, step.dtype));
      FOREBAY_TRY(Within(
          "column " + Quote(given.name),
          CastInward(result.data(i), dtype, result.bytes(i) / SizeOf(dtype), step, cast.data(0))));
      FOREBAY_ASSIGN(result, Replace(result, cast));
    }
  }
  return result;
}

}  // namespace forebay::server
