#include "server/replay/storage/row_store.h"

#include <algorithm>
#include <functional>

#include "absl/container/flat_hash_set.h"
#include "core/data/batch_ops.h"
#include "server/replay/storage/staged_store.h"

namespace forebay::server {
namespace {

// Rows that stay side by side.
struct Stretch {
  int64_t from;
  int64_t to;
  int64_t rows;
};

// From each position in the plan to the row that it names. It stops after `most`.
std::vector<Stretch> StretchesOf(std::span<const int64_t> plan, size_t most = SIZE_MAX) {
  std::vector<Stretch> stretches;
  for (int64_t row = 0, end = 0; row < std::ssize(plan) && stretches.size() < most; row = end) {
    end = row + 1;
    if (plan[row] == kZeroRow) continue;
    while (end < std::ssize(plan) && plan[end] == plan[end - 1] + 1) ++end;
    stretches.push_back({row, plan[row], end - row});
  }
  return stretches;
}

// An array for each column, on the host or on a GPU.
class ColumnStore final : public RowStore {
 public:
  ColumnStore(Batch columns, CopyQueue& queue) : columns_(std::move(columns)), queue_(queue) {}

  const SchemaPtr& schema() const override { return columns_.shared_schema(); }
  int64_t rows() const override { return columns_.rows(); }
  Device device() const override { return columns_.device(); }

  Status Write(const Batch& values, std::span<const int64_t> plan) override {
    queue_.Declare(CopyQueue::Access::kWrite, plan, rows());
    // Plain copies are preferred, since a launch can cost a trainer on the same GPU a time slice.
    constexpr size_t kFewStretches = 4;
    std::vector<Stretch> stretches = StretchesOf(plan, kFewStretches + 1);
    if (stretches.size() > kFewStretches) {
      // Only this way needs a GPU's memory, and the table has counted the frames already.
      Status scattered = Scatter(values, plan);
      if (!absl::IsResourceExhausted(scattered)) return scattered;
      stretches = StretchesOf(plan);
    }
    const Batch target = ColumnsFor(values);
    for (const Stretch& stretch : stretches) FOREBAY_TRY(CopyStretch(values, target, stretch));
    return OkStatus();
  }

  Status WriteRow(int64_t row, const std::byte* value) override {
    queue_.Declare(CopyQueue::Access::kWrite, {&row, 1}, rows());
    const int64_t bytes = schema()->row_bytes();
    return queue_.Copy(columns_.data(0) + row * bytes, value, bytes);
  }

  Status Read(std::span<const Output> outputs, std::span<const int64_t> plan) override {
    queue_.Declare(CopyQueue::Access::kRead, plan, rows());
    std::vector<GatherColumn> columns;
    columns.reserve(outputs.size());
    for (const Output& output : outputs)
      columns.emplace_back(output.gather).source = columns_.data(output.column);
    return queue_.Gather(columns, plan);
  }

  Status ReadRows(std::span<const int64_t> plan, const Batch& values) override {
    queue_.Declare(CopyQueue::Access::kRead, plan, rows());
    if (StretchesOf(plan, 2).size() == 1)
      return CopyStretch(columns_, values, {plan[0], 0, std::ssize(plan)});
    return queue_.Gather(GatherColumns(columns_, values), plan);
  }

 private:
  Batch ColumnsFor(const Batch& values) const {
    if (values.schema().size() == schema()->size()) return columns_;
    return columns_.Select([&](const Column& c) { return values.Has(c.name); });
  }

  Status CopyStretch(const Batch& source, const Batch& target, Stretch stretch) {
    for (size_t i = 0; i < source.schema().size(); ++i) {
      const int64_t bytes = source.schema()[i].bytes();
      FOREBAY_TRY(queue_.Copy(target.data(i) + stretch.to * bytes,
                              source.data(i) + stretch.from * bytes, stretch.rows * bytes));
    }
    return OkStatus();
  }

  Status Scatter(const Batch& values, std::span<const int64_t> plan) {
    Batch source = values;
    Status status;
    if (device().is_cuda() && !values.device().is_cuda()) {
      FOREBAY_ASSIGN(source, Batch::Allocate(values.shared_schema(), values.shape(), {device()}));
      status = CopyStretch(values, source, {0, 0, values.rows()});
    }
    std::vector<GatherColumn> columns = GatherColumns(source, ColumnsFor(values));
    for (GatherColumn& column : columns) column.scatter = true;
    if (status.ok()) status = queue_.Gather(columns, plan);
    status.Update(queue_.Hold(std::make_shared<Batch>(source)));
    return status;
  }

  const Batch columns_;
  CopyQueue& queue_;
};

}  // namespace

void DropOverwritten(std::span<int64_t> plan) {
  if (std::ranges::adjacent_find(plan, std::greater_equal()) == plan.end()) return;
  absl::flat_hash_set<int64_t> later(plan.size());
  for (size_t i = plan.size(); i-- > 0;) {
    if (!later.insert(plan[i]).second) plan[i] = kZeroRow;
  }
}

StatusOr<std::unique_ptr<RowStore>> AllocateRowStore(SchemaPtr schema, int64_t rows, Device device,
                                                     CopyQueue& queue) {
  FOREBAY_ASSIGN(std::vector<Buffer> columns,
                 AllocateColumns(*schema, rows, {device}, Reuse::kNever));
  std::unique_ptr<RowStore> store =
      ViewAsRowStore(Batch(std::move(schema), {rows}, std::move(columns), {device}), queue);
  return device.is_cuda() ? WithStagedWrites(std::move(store), queue) : std::move(store);
}

std::unique_ptr<RowStore> ViewAsRowStore(Batch rows, CopyQueue& queue) {
  return std::make_unique<ColumnStore>(std::move(rows), queue);
}

}  // namespace forebay::server
