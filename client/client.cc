#include "client/client.h"

#include "client/calls.h"
#include "client/receiver.h"
#include "core/log.h"
#include "core/text.h"

namespace forebay {

v1::Transform DeviceCast(const std::string& device, const std::optional<std::string>& orig_device) {
  v1::Transform transform;
  transform.mutable_device_cast()->set_device(device);
  if (orig_device) transform.mutable_device_cast()->set_orig_device(*orig_device);
  return transform;
}

v1::Transform DTypeCast(const std::string& column, DType dtype, std::optional<DType> orig_dtype,
                        double scale) {
  v1::Transform transform;
  v1::DTypeCast& cast = *transform.mutable_dtype_cast();
  cast.set_column(column);
  cast.set_dtype(NameOf(dtype));
  if (orig_dtype) cast.set_orig_dtype(NameOf(*orig_dtype));
  cast.set_scale(scale);
  return transform;
}

StatusOr<Client> Client::Connect(const std::string& address, ClientOptions options) {
  Client client;
  client.address_ = address;
  client.on_warning_ = std::move(options.on_warning);
  if (!client.on_warning_)
    client.on_warning_ = [](const v1::Warning& w) { LogWarning(w.message()); };
  const Wait wait = {options.connect_timeout, options.interrupted};
  FOREBAY_ASSIGN(client.channel_, Channel::Connect(address, wait));
  FOREBAY_ASSIGN(const v1::ServerStatus status, client.GetStatus(wait));
  client.metrics_url_ = status.metrics_url();
  FOREBAY_ASSIGN(client.receiver_,
                 Receiver::Create(client.channel_, options.transport, status.sharing()));
  return client;
}

TransportStatus Client::transport() const { return receiver_->status(); }

void Client::ReleaseSharedMemory() const {
  if (CheckNotForked().ok()) receiver_->EndCommonLease();
}

StatusOr<Table> Client::CreateTable(const std::string& name, const TableOptions& options,
                                    const Wait& wait) const {
  FOREBAY_TRY(CheckName("table", name));
  FOREBAY_TRY(Within("table " + Quote(name), CheckDeviceCasts(options.transforms())));
  v1::CreateTableRequest request;
  request.set_table(name);
  *request.mutable_options() = options;
  FOREBAY_ASSIGN(const auto status, Ask<v1::TableStatus>(*channel_, "CreateTable", request, wait));
  return Table(channel_, receiver_, status);
}

StatusOr<Collector> Client::CreateCollector(const std::string& name,
                                            const CollectorOptions& options,
                                            const Wait& wait) const {
  FOREBAY_TRY(CheckName("collector", name));
  if (options.has_device()) {
    FOREBAY_TRY(Within("collector " + Quote(name), Device::Parse(options.device()).status()));
  }
  FOREBAY_TRY(Within("collector " + Quote(name), CheckDeviceCasts(options.transforms())));
  v1::CreateCollectorRequest request;
  request.set_collector(name);
  *request.mutable_options() = options;
  FOREBAY_ASSIGN(const auto status,
                 Ask<v1::CollectorStatus>(*channel_, "CreateCollector", request, wait));
  return Collector::Open(channel_, receiver_, status, on_warning_);
}

StatusOr<Table> Client::GetTable(const std::string& name, const Wait& wait) const {
  FOREBAY_ASSIGN(const auto status, AskForTable(*channel_, name, wait));
  return Table(channel_, receiver_, status);
}

StatusOr<Collector> Client::GetCollector(const std::string& name, const Wait& wait) const {
  FOREBAY_ASSIGN(const auto status, AskForCollector(*channel_, name, wait));
  return Collector::Open(channel_, receiver_, status, on_warning_);
}

Status Client::DeleteTable(const std::string& name, const Wait& wait) const {
  FOREBAY_TRY(CheckName("table", name));
  v1::TableName request;
  request.set_table(name);
  return Ask<v1::Empty>(*channel_, "DeleteTable", request, wait).status();
}

Status Client::DeleteCollector(const std::string& name, const Wait& wait) const {
  FOREBAY_TRY(CheckName("collector", name));
  v1::CollectorName request;
  request.set_collector(name);
  return Ask<v1::Empty>(*channel_, "DeleteCollector", request, wait).status();
}

StatusOr<v1::ServerStatus> Client::GetStatus(const Wait& wait) const {
  v1::GetStatusRequest request;
  return Ask<v1::ServerStatus>(*channel_, "GetStatus", request, wait);
}

}  // namespace forebay
