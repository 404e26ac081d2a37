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

std::optional<std::string> InwardDevice(const v1::TableOptions& options) {
  for (const v1::Transform& transform : options.transforms()) {
    if (transform.device_cast().has_orig_device()) return transform.device_cast().orig_device();
  }
  return std::nullopt;
}

Status CheckDeviceCasts(const google::protobuf::RepeatedPtrField<v1::Transform>& transforms) {
  for (const v1::Transform& transform : transforms) {
    if (!transform.has_device_cast()) continue;
    const v1::DeviceCast& cast = transform.device_cast();
    FOREBAY_TRY(Within("DeviceCast", Device::Parse(cast.device()).status()));
    if (cast.has_orig_device())
      FOREBAY_TRY(Within("DeviceCast", Device::Parse(cast.orig_device()).status()));
  }
  return OkStatus();
}

}  // namespace forebay
