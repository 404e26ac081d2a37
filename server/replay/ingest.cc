#include "server/replay/ingest.h"

#include <algorithm>
#include <numeric>

#include "core/batch_ops.h"
#include "core/columns.h"
#include "core/device/convert.h"
#include "core/priorities.h"
#include "core/random.h"
#include "core/text.h"

namespace forebay::server {
namespace {

// Whether each value of one single-element column equals its cast in another.
bool SameValues(const Batch& source, size_t index, const Batch& cast) {
  const auto read = [](const Batch& batch, size_t column, int64_t row) {
    const DType dtype = batch.schema()[column].dtype;
    return convert::LoadReal(batch.data(column) + row * SizeOf(dtype), dtype);
  };
  for (int64_t row = 0; row < source.rows(); ++row) {
    if (read(source, index, row) != read(cast, 0, row)) return false;
  }
  return true;
}

StatusOr<Batch> WithFixedColumns(const Batch& batch) {
  Batch result = batch;
  for (size_t i = 0; i < batch.schema().size(); ++i) {
    const Column& given = batch.schema()[i];
    const Column* fixed = column::Fixed(given.name);
    if (fixed == nullptr || *fixed == given) continue;
    if (given.elements() != 1) {
      return Invalid("column {} is always {} but the batch has {}", Quote(given.name),
                     fixed->TypeText(), given.TypeText());
    }
    FOREBAY_ASSIGN(const Batch cast, CastColumn(batch, i, *fixed));
    // A reward may be rounded. A flag or an id that changes was never one.
    if (!IsFloat(fixed->dtype) && !SameValues(batch, i, cast)) {
      return Invalid("column {} is always {}, and the batch has a value that does not fit",
                     Quote(given.name), fixed->TypeText());
    }
    FOREBAY_ASSIGN(result,
                   result.Select([&](const Column& c) { return c.name != given.name; }).With(cast));
  }
  return result;
}

const bool* FlagsOrNull(const Batch& batch, const char* name) {
  return batch.Has(name) ? batch.data<bool>(name) : nullptr;
}

// A TensorDict marks cut frames as truncated and done. A cut frame never is, so that is undone.
StatusOr<Batch> WithoutFalseEnds(Batch batch) {
  const bool* const cut = FlagsOrNull(batch, column::kCut);
  const bool* const truncated = FlagsOrNull(batch, column::kTruncated);
  if (cut == nullptr || truncated == nullptr) return batch;
  const auto is_flag = [](const Column& c) {
    return c.name == column::kTruncated || c.name == column::kDone;
  };
  FOREBAY_ASSIGN(const Batch flags, batch.Select(is_flag).CopyOnHost({}));
  for (int64_t row = 0; row < batch.rows(); ++row) {
    if (!cut[row] || !truncated[row]) continue;
    for (size_t i = 0; i < flags.schema().size(); ++i) flags.data(i)[row] = std::byte{0};
  }
  return batch.Select(std::not_fn(is_flag)).With(flags);
}

std::vector<int64_t> RealRows(const Batch& batch) {
  std::vector<int64_t> real(batch.rows());
  std::iota(real.begin(), real.end(), 0);
  for (const char* name : {column::kMask, column::kSampleMask}) {
    if (const bool* const mask = FlagsOrNull(batch, name)) {
      std::erase_if(real, [mask](int64_t row) { return !mask[row]; });
    }
  }
  return real;
}

// Says how the real rows follow one another, where their own columns do not.
void TraceLanes(const Shape& shape, const Batch& rows, const std::vector<int64_t>& real,
                const std::string& writer, Incoming& incoming) {
  const bool has_ids = rows.Has(column::kTrajId);
  const int64_t length = shape.empty() ? 1 : std::max<int64_t>(shape.back(), 1);
  // Batches with another number of lanes are not of the same envs.
  incoming.source = MixText(has_ids ? 1 : 2 + rows.rows() / length, writer);
  // Nor does a sample that is written back continue the writer's own episodes.
  if (incoming.sampled) incoming.source = MixSeed(incoming.source, {});
  if (has_ids && rows.Has(column::kStep)) return;
  const bool* const cut = has_ids ? nullptr : FlagsOrNull(rows, column::kCut);
  incoming.lanes.resize(real.size());
  if (incoming.sampled || cut != nullptr) incoming.cuts.resize(real.size());
  int64_t lane = 0;
  for (size_t i = 0; i < real.size(); ++i) {
    while (real[i] >= (lane + 1) * length) ++lane;
    incoming.lanes[i] = lane;
    if (incoming.cuts.empty()) continue;
    const bool ends_lane = i + 1 == real.size() || real[i + 1] >= (lane + 1) * length;
    const bool ends_draw = incoming.sampled && (shape.size() < 2 || ends_lane);
    incoming.cuts[i] = ends_draw || (cut != nullptr && cut[real[i]]);
  }
}

StatusOr<std::vector<double>> RealPriorities(std::span<const double> given, int64_t rows,
                                             const std::vector<int64_t>& real) {
  std::vector<double> priorities(given.begin(), given.end());
  if (!given.empty() && given.size() != real.size()) {
    if (std::ssize(given) != rows) {
      return Invalid("there are {} frames and {} priorities", rows, given.size());
    }
    priorities.clear();
    for (const int64_t row : real) priorities.push_back(given[row]);
  }
  FOREBAY_TRY(CheckPriorities(priorities));
  return priorities;
}

}  // namespace

bool IsStored(const Column& c) {
  return c.name != column::kMask && c.name != column::kCut && !c.name.starts_with("sample/");
}

uint64_t SourceOfCollector(const std::string& name) { return MixText(0, name); }

StatusOr<Incoming> Ingest(const Batch& batch, const std::string& writer,
                          std::span<const double> priorities) {
  FOREBAY_ASSIGN(Batch rows,
                 WithFixedColumns(batch.Rows(0, batch.rows()).Select([](const Column& c) {
                   return !c.name.starts_with("sample/") || c.name == column::kSampleMask;
                 })));
  FOREBAY_ASSIGN(rows, WithoutFalseEnds(rows));
  Incoming incoming = {.frames = rows.Select(IsStored), .sampled = batch.Has(column::kKey)};
  if (incoming.frames.schema().row_bytes() == 0) return Invalid("the batch has no data to store");

  const std::vector<int64_t> real = RealRows(rows);
  FOREBAY_ASSIGN(incoming.priorities, RealPriorities(priorities, rows.rows(), real));
  TraceLanes(batch.shape(), rows, real, writer, incoming);
  if (std::ssize(real) != rows.rows()) {
    FOREBAY_ASSIGN(incoming.frames, GatherRows(incoming.frames, real, {std::ssize(real)}));
  }
  return incoming;
}

StatusOr<std::vector<double>> PrioritiesIn(const Batch& frames) {
  const std::optional<size_t> index = frames.schema().Find(column::kPriority);
  if (!index) return std::vector<double>();
  const Column& given = frames.schema()[*index];
  if (given.elements() != 1) {
    return Invalid("column {} is {}, but a frame has one priority", Quote(given.name),
                   given.TypeText());
  }
  FOREBAY_ASSIGN(const Batch cast, CastColumn(frames, *index, {given.name, DType::kFloat64}));
  const std::span values(cast.data<const double>(given.name), cast.rows());
  FOREBAY_TRY(Within("column " + Quote(given.name), CheckPriorities(values)));
  return std::vector(values.begin(), values.end());
}

}  // namespace forebay::server
