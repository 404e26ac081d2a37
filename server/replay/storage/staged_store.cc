#include "server/replay/storage/staged_store.h"

#include <algorithm>

namespace forebay::server {
namespace {

class StagedStore final : public RowStore {
 public:
  StagedStore(std::unique_ptr<RowStore> on_gpu, CopyQueue& queue)
      : on_gpu_(std::move(on_gpu)), queue_(queue) {}

  const SchemaPtr& schema() const override { return on_gpu_->schema(); }
  int64_t rows() const override { return on_gpu_->rows(); }
  Device device() const override { return on_gpu_->device(); }

  Status Write(const Batch& values, std::span<const int64_t> plan) override {
    if (values.bytes() == 0) return OkStatus();
    const bool from_host = !values.device().is_cuda();
    if (from_host && values.bytes() <= kMaxStagedWriteBytes && values.rows() <= kMaxRows)
      return Stage(values, plan);
    const auto is_staged = [this](const Column& c) { return staged_.Has(c.name); };
    if (std::ranges::any_of(values.schema().columns(), is_staged)) FOREBAY_TRY(Upload());
    if (!from_host) return on_gpu_->Write(values, plan);
    // CUDA copies from pageable memory too, only more slowly.
    return WriteAndHold(values.PinMemory().value_or(values), plan);
  }

  Status WriteRow(int64_t row, const std::byte* value) override {
    return Stage(Batch(schema(), {1}, {Buffer(Buffer(), const_cast<std::byte*>(value))}),
                 {&row, 1});
  }

  Status Read(std::span<const Output> outputs, std::span<const int64_t> plan) override {
    FOREBAY_TRY(Upload());
    return on_gpu_->Read(outputs, plan);
  }

  Status ReadRows(std::span<const int64_t> plan, const Batch& values) override {
    FOREBAY_TRY(Upload());
    return on_gpu_->ReadRows(plan, values);
  }

 private:
  static constexpr int64_t kBytes = 4 * kMaxStagedWriteBytes;
  static constexpr int64_t kMaxRows = 65536;

  Status Stage(const Batch& values, std::span<const int64_t> plan) {
    if (std::ssize(plan_) + values.rows() > staged_.rows() ||
        staged_.schema().columns() != values.schema().columns()) {
      FOREBAY_TRY(Upload());
      const Shape shape = {std::clamp<int64_t>(kBytes / values.schema().row_bytes(), 1, kMaxRows)};
      StatusOr<Batch> fresh = Batch::Allocate(values.shared_schema(), shape, {.pinned = true});
      FOREBAY_ASSIGN(staged_, fresh.ok() ? fresh : Batch::Allocate(values.shared_schema(), shape));
    }
    for (size_t i = 0; i < values.schema().size(); ++i) {
      std::copy_n(values.data(i), values.bytes(i),
                  staged_.data(i) + std::ssize(plan_) * values.schema()[i].bytes());
    }
    plan_.insert(plan_.end(), plan.begin(), plan.end());
    return OkStatus();
  }

  // After a failure the rows stay staged, for the next attempt.
  Status Upload() {
    if (plan_.empty()) return OkStatus();
    DropOverwritten(plan_);
    FOREBAY_TRY(WriteAndHold(staged_.Rows(0, std::ssize(plan_)), plan_));
    staged_ = Batch();
    plan_.clear();
    return OkStatus();
  }

  Status WriteAndHold(const Batch& values, std::span<const int64_t> plan) {
    Status status = on_gpu_->Write(values, plan);
    status.Update(queue_.Hold(std::make_shared<Batch>(values)));
    return status;
  }

  const std::unique_ptr<RowStore> on_gpu_;
  CopyQueue& queue_;
  // It has no columns unless rows are staged. The plan has a place for each of those.
  Batch staged_;
  std::vector<int64_t> plan_;
};

}  // namespace

std::unique_ptr<RowStore> WithStagedWrites(std::unique_ptr<RowStore> on_gpu, CopyQueue& queue) {
  return std::make_unique<StagedStore>(std::move(on_gpu), queue);
}

}  // namespace forebay::server
