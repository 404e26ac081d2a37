#include "server/replay/storage/storage.h"

#include "core/data/batch_ops.h"

namespace forebay::server {
namespace {

// Rows that stay side by side.
struct Stretch {
  int64_t from;
  int64_t to;
  int64_t rows;
};

std::vector<Stretch> StretchesOf(std::span<const int64_t> plan) {
  std::vector<Stretch> stretches;
  for (int64_t row = 0, end = 0; row < std::ssize(plan); row = end) {
    end = row + 1;
    if (plan[row] == kZeroRow) continue;
    while (end < std::ssize(plan) && plan[end] == plan[end - 1] + 1) ++end;
    stretches.push_back({row, plan[row], end - row});
  }
  return stretches;
}

Status CopyStretch(const Batch& source, const Batch& target, Stretch stretch, Stream& stream) {
  for (size_t i = 0; i < source.schema().size(); ++i) {
    const int64_t bytes = source.schema()[i].bytes();
    FOREBAY_TRY(stream.Copy(target.data(i) + stretch.to * bytes,
                            source.data(i) + stretch.from * bytes, stretch.rows * bytes));
  }
  return OkStatus();
}

Status Scatter(const Batch& rows, std::span<const int64_t> plan, const Batch& storage,
               Stream& stream) {
  Batch source = rows;
  Status status;
  if (storage.device().is_cuda()) {
    FOREBAY_ASSIGN(source, Batch::Allocate(rows.shared_schema(), rows.shape(), {storage.device()}));
    status = CopyStretch(rows, source, {0, 0, rows.rows()}, stream);
  }
  std::vector<GatherColumn> columns = GatherColumns(source, storage);
  for (GatherColumn& column : columns) column.scatter = true;
  if (status.ok()) status = stream.Gather(columns, plan);
  status.Update(stream.Hold(std::make_shared<Batch>(source)));
  return status;
}

}  // namespace

Status StoreRows(const Batch& rows, std::span<const int64_t> plan, const Batch& storage,
                 Stream& stream) {
  // Plain copies are preferred, since a launch can cost a trainer on the same GPU a time slice.
  constexpr size_t kFewStretches = 4;
  const std::vector<Stretch> stretches = StretchesOf(plan);
  if (stretches.size() > kFewStretches) {
    // Only this way needs memory, and the table has counted the frames already.
    Status scattered = Scatter(rows, plan, storage, stream);
    if (!absl::IsResourceExhausted(scattered)) return scattered;
  }
  for (const Stretch& stretch : stretches) FOREBAY_TRY(CopyStretch(rows, storage, stretch, stream));
  return OkStatus();
}

StatusOr<Batch> AllocateStorage(SchemaPtr schema, int64_t rows, Device device) {
  FOREBAY_ASSIGN(std::vector<Buffer> columns,
                 AllocateColumns(*schema, rows, {device}, Reuse::kNever));
  return Batch(std::move(schema), {rows}, std::move(columns), {device});
}

}  // namespace forebay::server
