#include "server/replay/storage.h"

#include "core/batch_ops.h"

namespace forebay::server {

StatusOr<std::unique_ptr<Storage>> Storage::Create(SchemaPtr schema, int64_t slots, Device device) {
  FOREBAY_ASSIGN(std::unique_ptr<Stream> stream, Stream::Create(device));
  FOREBAY_ASSIGN(std::vector<Buffer> columns,
                 AllocateColumns(*schema, slots, {device}, Reuse::kNever));
  return std::unique_ptr<Storage>(new Storage(
      Batch(std::move(schema), {slots}, std::move(columns), {device}), std::move(stream)));
}

Status Storage::Write(const Batch& rows, int64_t first_slot) {
  FOREBAY_ASSIGN(const Batch source, slots_.device().is_cuda() ? rows.PinMemory() : rows);
  const int64_t head = std::min(source.rows(), slots_.rows() - first_slot);
  const int64_t tail = source.rows() - head;
  Status status = CopyRows(source, slots_.Rows(first_slot, head));
  if (tail > 0) status.Update(CopyRows(source.Rows(head, tail), slots_.Rows(0, tail)));
  status.Update(stream_->Hold(std::make_shared<Batch>(source)));
  return status;
}

StatusOr<Batch> Storage::Read(std::span<const int64_t> plan) {
  const Shape shape = {static_cast<int64_t>(plan.size())};
  const bool on_gpu = slots_.device().is_cuda();
  FOREBAY_ASSIGN(const Batch gathered,
                 Batch::Allocate(slots_.shared_schema(), shape, {slots_.device()}));
  FOREBAY_ASSIGN(
      Batch on_host,
      on_gpu ? Batch::Allocate(slots_.shared_schema(), shape, {.pinned = true}) : gathered);
  Status status = stream_->Gather(GatherColumns(slots_, gathered), plan);
  if (on_gpu && status.ok()) status = CopyRows(gathered, on_host);
  status.Update(stream_->Synchronize());
  FOREBAY_TRY(status);
  return on_host;
}

Status Storage::CopyRows(const Batch& source, const Batch& target) {
  for (size_t i = 0; i < schema().size(); ++i) {
    FOREBAY_TRY(stream_->Copy(target.data(i), source.data(i), target.rows() * schema()[i].bytes()));
  }
  return OkStatus();
}

}  // namespace forebay::server
