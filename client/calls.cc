#include "client/calls.h"

#include "core/codec.h"
#include "core/text.h"

namespace forebay {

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

Status PackBatch(const Batch& batch, v1::Batch& message) {
  FOREBAY_TRY(CheckFitsMessage(batch.rows(), batch.schema().row_bytes()));
  FOREBAY_ASSIGN(const Batch on_host,
                 batch.To(batch.device().is_cuda() ? Device() : batch.device()));
  EncodeBatch(on_host, message);
  return OkStatus();
}

StatusOr<Batch> UnpackBatch(const v1::Batch& message, Device device) {
  FOREBAY_ASSIGN(const Batch view, DecodeBatch(message, nullptr));
  if (!device.is_cuda()) return view.CopyOnHost({device});
  FOREBAY_ASSIGN(const Batch pinned, view.PinMemory());
  return pinned.To(device);
}

}  // namespace forebay
