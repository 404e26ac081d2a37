#include "server/casts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>

#include "core/data/batch_ops.h"
#include "core/data/columns.h"
#include "core/data/observations.h"
#include "core/device/convert.h"
#include "server/checks.h"

namespace forebay::server {
namespace {

constexpr int kMaxTransforms = 1024;
constexpr std::string_view kNextPrefix = "next/";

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
  for (const std::string& name : {cast.column(), std::string(kNextPrefix) + cast.column()}) {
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

// Whether a cast of `given` to `dtype`, which should have made it `wanted`, did no more than round.
bool IsRounded(double given, double wanted, double stored, DType dtype) {
  return IsFloat(dtype) ? std::isinf(stored) == std::isinf(given) : std::abs(stored - wanted) < 1;
}

// Follows one value through a chain, as CastValue does.
Status CheckValueFits(const std::byte* from, DType dtype, const CastChain& chain) {
  std::byte result[8];
  for (const CastStep& step : std::span(chain.steps, chain.count)) {
    const double given = convert::LoadReal(from, dtype);
    const double wanted = given * step.scale;
    step.scale == 1 ? convert::Convert(from, dtype, result, step.dtype)
                    : convert::StoreScaled(result, step.dtype, wanted);
    // Any value that is not zero is rightly true.
    if (step.dtype != DType::kBool &&
        !IsRounded(given, wanted, convert::LoadReal(result, step.dtype), step.dtype)) {
      return Invalid("its DTypeCast to {} cannot hold {}{}; cast it to a wider dtype",
                     NameOf(step.dtype), given,
                     step.scale == 1 ? "" : fmt::format(" times the scale, which is {:g}", wanted));
    }
    from = result;
    dtype = step.dtype;
  }
  return OkStatus();
}

// Whether no value of the dtype could fail, as when pixels are widened. Casts keep the order of
// values, so the dtype's extremes speak for all.
bool AlwaysFits(DType dtype, const CastChain& chain) {
  std::vector<double> extremes = {-INFINITY, INFINITY};
  if (IsFloat(dtype)) {
    const double largest = dtype == DType::kFloat64   ? std::numeric_limits<double>::max()
                           : dtype == DType::kFloat32 ? std::numeric_limits<float>::max()
                           : dtype == DType::kFloat16 ? 0x1.FFCp15
                                                      : 0x1.FEp127;
    extremes = {-largest, largest, NAN};
  }
  return std::all_of(extremes.begin(), extremes.end(), [&](double extreme) {
    std::byte value[8];
    // An integer dtype saturates to its own extreme.
    convert::StoreScaled(value, dtype, extreme);
    return CheckValueFits(value, dtype, chain).ok();
  });
}

// Checks the smallest and the largest by `order_of`, and each for which that gives nothing.
template <typename OrderOf>
Status CheckExtremesFit(std::span<const std::byte> values, DType dtype, const CastChain& chain,
                        OrderOf order_of) {
  decltype(order_of(values.data())) smallest, largest;
  std::array<const std::byte*, 2> extremes = {};
  for (size_t at = 0, size = SizeOf(dtype); at < values.size(); at += size) {
    const std::byte* const value = &values[at];
    const auto order = order_of(value);
    if (!order) {
      FOREBAY_TRY(CheckValueFits(value, dtype, chain));
      continue;
    }
    if (!smallest || order < smallest) std::tie(smallest, extremes[0]) = std::pair(order, value);
    if (!largest || order > largest) std::tie(largest, extremes[1]) = std::pair(order, value);
  }
  for (const std::byte* const value : extremes) {
    if (value != nullptr) FOREBAY_TRY(CheckValueFits(value, dtype, chain));
  }
  return OkStatus();
}

// Whether a table's own samples make up the batch. Padding has negative keys.
StatusOr<bool> HasOwnKeys(const Batch& batch, size_t index,
                          const std::function<bool(int64_t)>& is_own_key) {
  if (batch.schema()[index].dtype != DType::kInt64) {
    return Invalid("column {} is {}; keep it int64, since it shows which values were scaled",
                   Quote(column::kKey), batch.schema()[index].TypeText());
  }
  bool own = false;
  bool other = false;
  for (int64_t at = 0; at < batch.bytes(index); at += sizeof(int64_t)) {
    const auto key = convert::Load<int64_t>(batch.data(index) + at);
    if (key >= 0) (is_own_key(key) ? own : other) = true;
  }
  if (own && other) {
    return Invalid(
        "the batch mixes this table's samples, which its DTypeCast has scaled, with another's; "
        "write them apart");
  }
  return own;
}

// One inward cast of a whole column.
Status CastInward(const std::byte* from, DType dtype, int64_t count, CastStep step, std::byte* to) {
  for (int64_t i = 0; i < count; ++i, from += SizeOf(dtype), to += SizeOf(step.dtype)) {
    const double given = convert::LoadReal(from, dtype);
    const double wanted = step.scale == 1 ? given : given / step.scale;
    step.scale == 1 ? convert::Convert(from, dtype, to, step.dtype)
                    : convert::StoreScaled(to, step.dtype, wanted);
    const double stored = convert::LoadReal(to, step.dtype);
    const bool fits = step.dtype == DType::kBool ? stored == wanted
                                                 : IsRounded(given, wanted, stored, step.dtype);
    if (fits) continue;
    return Invalid(
        "{} cannot hold {}{}", NameOf(step.dtype), given,
        step.scale == 1 ? "" : fmt::format(" divided by the scale, which is {:g}", wanted));
  }
  return OkStatus();
}

std::span<const std::byte> BytesOf(const Batch& batch, size_t index) {
  return {batch.data(index), static_cast<size_t>(batch.bytes(index))};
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

Status CheckFitsCasts(const Column& column, std::span<const std::byte> values,
                      const CastChain& chain) {
  const DType dtype = column.dtype;
  if (chain.count == 0 || AlwaysFits(dtype, chain)) return OkStatus();
  const auto float_order = [dtype](const std::byte* value) {
    const double real = convert::LoadFloat(value, dtype);
    return std::isfinite(real) ? std::optional(real) : std::nullopt;
  };
  const auto integer_order = [dtype](const std::byte* value) {
    const uint64_t sign = convert::IsSigned(dtype) ? uint64_t{1} << 63 : 0;
    return std::optional(convert::LoadInteger(value, dtype) ^ sign);
  };
  const Status fits = IsFloat(dtype) ? CheckExtremesFit(values, dtype, chain, float_order)
                                     : CheckExtremesFit(values, dtype, chain, integer_order);
  return fits.ok() ? fits : Within("column " + Quote(column.name), fits);
}

Casts::Casts(const TransformList& transforms) {
  std::map<std::string, double> scales;
  for (const v1::Transform& transform : transforms) {
    if (!transform.has_dtype_cast()) continue;
    const v1::DTypeCast& cast = transform.dtype_cast();
    casts_.push_back({cast.column(), DTypeNamed(cast.dtype()).value(),
                      DTypeNamed(cast.orig_dtype()), cast.scale()});
    // Integers that stand for floats would be another table's raw pixels, even with the scale 1.
    const Cast& parsed = casts_.back();
    if (parsed.orig_dtype &&
        (parsed.scale != 1 || (!IsFloat(*parsed.orig_dtype) && IsFloat(parsed.dtype))))
      scales.try_emplace(cast.column(), 1).first->second *= cast.scale();
  }
  std::string text;
  for (const auto& [name, scale] : scales) text += fmt::format("{} {:a};", name, scale);
  if (!text.empty()) scales_id_ = static_cast<int32_t>(HashBytes(std::as_bytes(std::span(text))));
}

bool Casts::Cast::Meets(std::string_view name) const {
  return name == column ||
         (name.starts_with(kNextPrefix) && name.substr(kNextPrefix.size()) == column);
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
    FOREBAY_TRY(CheckFitsCasts(given, BytesOf(on_host, i), chain));
    FOREBAY_ASSIGN(const Batch cast, CastColumn(on_host, i, Outward(given), chain));
    FOREBAY_ASSIGN(result, Replace(result, cast));
  }
  return result;
}

std::vector<CastStep> Casts::StepsInward(const Column& given,
                                         std::optional<DType> sampled_from) const {
  std::vector<CastStep> steps;
  if (given.name.starts_with("sample/")) return steps;
  const bool in_outward_form = given.dtype == Outward(given).dtype;
  for (const Cast& cast : casts_) {
    if (!cast.Meets(given.name)) continue;
    const std::optional<DType> before = sampled_from;
    if (sampled_from) sampled_from = cast.dtype;
    if (!cast.orig_dtype) {
      if (before) steps.push_back({*before, cast.scale});
      continue;
    }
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

bool Casts::PassesUnseen(const Column& given, bool sampled) const {
  const CastChain chain = ChainFor(given.name);
  const auto is_idle = [&](const CastStep& step) {
    return step.dtype == given.dtype && step.scale == 1;
  };
  return chain.count == 0 || (!sampled && std::ranges::all_of(StepsInward(given), is_idle) &&
                              AlwaysFits(given.dtype, chain));
}

double Casts::InwardGrowth(const v1::Tensor& tensor) const {
  if (casts_.empty() || !IsDType(tensor.dtype())) return 0;
  const auto given = static_cast<DType>(tensor.dtype());
  int64_t bytes = 0;
  for (const CastStep& step : StepsInward({tensor.name(), given})) {
    if (step.dtype != given || step.scale != 1) bytes += SizeOf(step.dtype);
  }
  return static_cast<double>(bytes) / static_cast<double>(SizeOf(given));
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
  if (on_host.Has(column::kUncast)) return InwardFromStored(on_host);
  return ApplyInward(on_host, [this](const Column& given) { return StepsInward(given); });
}

StatusOr<Batch> Casts::InwardFromStored(const Batch& on_host) const {
  const size_t index = *on_host.schema().Find(column::kUncast);
  const DType dtype = on_host.schema()[index].dtype;
  const auto all_are = [&](int32_t id) {
    for (int64_t at = 0; at < on_host.bytes(index); at += SizeOf(dtype)) {
      if (convert::LoadReal(on_host.data(index) + at, dtype) != id) return false;
    }
    return true;
  };
  // Their own table stored them as they were written.
  if (all_are(0))
    return ApplyInward(on_host, [this](const Column& given) { return StepsInward(given); });
  if (all_are(scales_id_)) return Keep(on_host);
  return Invalid(
      "by their {}, these are the stored values of a table whose DTypeCasts have other scales; "
      "give both tables the same casts, or leave that column out to write the numbers as they are",
      Quote(column::kUncast));
}

StatusOr<Batch> Casts::Keep(const Batch& on_host) const {
  return ApplyInward(on_host, [](const Column& /*given*/) { return std::vector<CastStep>(); });
}

StatusOr<Batch> Casts::Inward(const Batch& on_host, const Schema& stored,
                              const std::function<bool(int64_t)>& is_own_key) const {
  const auto is_one_way = [](const Cast& cast) { return !cast.orig_dtype; };
  if (std::none_of(casts_.begin(), casts_.end(), is_one_way) || on_host.Has(column::kUncast))
    return Inward(on_host);
  const std::optional<size_t> keys = on_host.schema().Find(column::kKey);
  if (!keys) return Inward(on_host);
  FOREBAY_ASSIGN(const bool own, HasOwnKeys(on_host, *keys, is_own_key));
  if (own) return Undo(on_host, stored);
  return ApplyInward(on_host, [&](const Column& given) {
    const std::optional<size_t> index = stored.Find(given.name);
    if (!index) return StepsInward(given);
    const DType dtype = stored[*index].dtype;
    // The Python package leaves a sample's cast columns as they are, since it cannot tell whose the
    // sample is. So another table's are converted here, as that package converts any values.
    std::vector<CastStep> steps = StepsInward(given);
    const bool converts = given.dtype != DType::kBool && dtype != DType::kBool &&
                          (IsFloat(dtype) || !IsFloat(given.dtype));
    if (steps.empty() && converts && ChainFor(given.name).count > 0) steps.push_back({dtype});
    return steps;
  });
}

StatusOr<Batch> Casts::Undo(const Batch& on_host, const Schema& stored) const {
  return ApplyInward(on_host, [&](const Column& given) {
    const std::optional<size_t> index = stored.Find(given.name);
    return index ? StepsInward(given, stored[*index].dtype) : StepsInward(given);
  });
}

StatusOr<Batch> Casts::ApplyInward(
    const Batch& on_host,
    const std::function<std::vector<CastStep>(const Column&)>& steps_for) const {
  Batch result = on_host;
  for (size_t i = 0; i < on_host.schema().size() && !casts_.empty(); ++i) {
    const Column& given = on_host.schema()[i];
    for (const CastStep& step : steps_for(given)) {
      const DType dtype = result.schema()[i].dtype;
      if (step.dtype == dtype && step.scale == 1) continue;
      FOREBAY_ASSIGN(const Batch cast, AllocateLike(on_host, given, step.dtype));
      FOREBAY_TRY(Within(
          "column " + Quote(given.name),
          CastInward(result.data(i), dtype, result.bytes(i) / SizeOf(dtype), step, cast.data(0))));
      FOREBAY_ASSIGN(result, Replace(result, cast));
    }
    if (!given.name.starts_with("sample/")) {
      FOREBAY_TRY(CheckFitsCasts(result.schema()[i], BytesOf(result, i), ChainFor(given.name)));
    }
  }
  return result;
}

}  // namespace forebay::server
