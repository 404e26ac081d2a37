#include "core/data/batch_ops.h"

#include <algorithm>
#include <numeric>

#include "core/data/columns.h"
#include "core/device/stream.h"

namespace forebay {

std::vector<GatherColumn> GatherColumns(const Batch& source, const Batch& target) {
  std::vector<GatherColumn> columns;
  columns.reserve(target.schema().size());
  for (size_t i = 0; i < target.schema().size(); ++i) {
    columns.push_back({source.data(i), target.data(i), source.schema()[i].dtype,
                       target.schema()[i].dtype, target.schema()[i].elements()});
  }
  return columns;
}

StatusOr<Batch> Interleave(std::span<const Batch> parts,
                           std::span<const std::vector<int64_t>> places) {
  const auto join = [&](Device device, bool keys) -> StatusOr<Batch> {
    const auto wanted = [keys](const Column& c) { return (c.name == column::kKey) == keys; };
    Shape shape = parts[0].shape();
    shape[0] = 0;
    for (const Batch& part : parts) shape[0] += part.shape()[0];
    FOREBAY_ASSIGN(Batch whole,
                   Batch::Allocate(parts[0].Select(wanted).shared_schema(), shape, {device}));
    std::vector<std::vector<GatherColumn>> columns(parts.size());
    std::vector<GatherStep> steps;
    for (size_t p = 0; p < parts.size(); ++p) {
      FOREBAY_TRY(parts[p].Wait());
      columns[p] = GatherColumns(parts[p].Select(wanted), whole);
      for (size_t i = 0; GatherColumn & gather : columns[p]) {
        gather.elements *= whole.schema()[i++].CountIn(shape, whole.rows()) / shape[0];
        gather.scatter = true;
      }
      steps.push_back({columns[p], places[p]});
    }
    if (!device.is_cuda()) {
      for (const GatherStep& step : steps)
        GatherOnHost(step.columns.data(), step.columns.size(), step.plan.data(), step.plan.size());
      return whole;
    }
    FOREBAY_ASSIGN(Stream* const stream, Stream::OfThisThread(device));
    Status status = stream->GatherAll(steps);
    status.Update(stream->Synchronize());
    FOREBAY_TRY(status);
    return whole;
  };
  FOREBAY_ASSIGN(const Batch values, join(parts[0].device(), /*keys=*/false));
  // "sample/key" is on the host, whatever the device.
  FOREBAY_ASSIGN(const Batch keys, join(Device(), /*keys=*/true));
  return keys.schema().size() == 0 ? values : values.With(keys);
}

StatusOr<Batch> GatherRows(const Batch& source, std::span<const int64_t> plan, Shape shape) {
  FOREBAY_ASSIGN(Batch target, Batch::Allocate(source.shared_schema(), std::move(shape)));
  const std::vector<GatherColumn> columns = GatherColumns(source, target);
  GatherOnHost(columns.data(), columns.size(), plan.data(), plan.size());
  return target;
}

StatusOr<Batch> Concatenate(std::span<const Batch> parts) {
  int64_t rows = 0;
  for (const Batch& part : parts) rows += part.rows();
  if (parts.size() == 1) return parts[0].Rows(0, rows);
  FOREBAY_ASSIGN(Batch whole, Batch::Allocate(parts[0].shared_schema(), {rows}));
  for (size_t i = 0; i < whole.schema().size(); ++i) {
    std::byte* next = whole.data(i);
    const int64_t row_bytes = whole.schema()[i].bytes();
    for (const Batch& part : parts) next = std::copy_n(part.data(i), part.rows() * row_bytes, next);
  }
  return whole;
}

Batch KeepingAlive(const Batch& batch, std::shared_ptr<const void> owner) {
  // The memory goes first, so that the owner may be what counts it.
  const auto both =
      std::make_shared<std::pair<std::shared_ptr<const void>, Batch>>(std::move(owner), batch);
  std::vector<Buffer> columns;
  columns.reserve(batch.schema().size());
  for (size_t i = 0; i < batch.schema().size(); ++i) columns.emplace_back(both, batch.data(i));
  return {batch.shared_schema(), batch.shape(), std::move(columns), {batch.device()}};
}

StatusOr<Batch> CastColumn(const Batch& source, size_t index, const Column& as,
                           const CastChain& chain) {
  FOREBAY_ASSIGN(SchemaPtr schema, Schema::Create({as}));
  FOREBAY_ASSIGN(Batch target, Batch::Allocate(std::move(schema), source.shape()));
  // The whole column is read as one long row.
  const GatherColumn column = {.source = source.data(index),
                               .target = target.data(0),
                               .source_dtype = source.schema()[index].dtype,
                               .target_dtype = as.dtype,
                               .elements = target.bytes(0) / SizeOf(as.dtype),
                               .chain = chain};
  const int64_t only_row = 0;
  GatherOnHost(&column, 1, &only_row, 1);
  return target;
}

}  // namespace forebay
