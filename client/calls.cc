#include "client/calls.h"

#include "core/codec.h"
#include "core/text.h"

namespace forebay {

v1::SampleRequest SampleRequestFor(std::string table, int64_t batch_size,
                                   const v1::DrawOptions& options) {
  v1::SampleRequest request;
  request.set_table(std::move(table));
  request.set_batch_size(batch_size);
  *request.mutable_options() = options;
  return request;
}

StatusOr<v1::TableStatus> AskForTable(Channel& channel, const std::string& name, const Wait& wait) {
  FOREBAY_TRY(CheckName("table", name));
  v1::TableName request;
  request.set_table(name);
  return Ask<v1::TableStatus>(channel, "GetTable", request, wait);
}

StatusOr<v1::CollectorStatus> AskForCollector(Channel& channel, const std::string& name,
                                              const Wait& wait) {
  FOREBAY_TRY(CheckName("collector", name));
  v1::CollectorName request;
  request.set_collector(name);
  return Ask<v1::CollectorStatus>(channel, "GetCollector", request, wait);
}

StatusOr<Batch> ReadyToSend(const Batch& batch) {
  FOREBAY_TRY(CheckFitsMessage(batch.rows(), batch.schema().row_bytes()));
  return batch.To(batch.device().is_cuda() ? Device() : batch.device());
}

StatusOr<Batch> CopyReceived(const Batch& view, Device device, bool non_blocking) {
  if (!device.is_cuda()) return view.CopyOnHost({device});
  FOREBAY_ASSIGN(const Batch pinned, view.PinMemory());
  return pinned.To(device, non_blocking);
}

}  // namespace forebay
