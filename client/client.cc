#include "client/client.h"

#include "client/calls.h"
#include "core/log.h"
#include "core/text.h"

namespace forebay {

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
  return client;
}

StatusOr<Table> Client::CreateTable(const std::string& name, const TableOptions& options,
                                    const Wait& wait) const {
  FOREBAY_TRY(CheckName("table", name));
  v1::CreateTableRequest request;
  request.set_table(name);
  *request.mutable_options() = options;
  FOREBAY_ASSIGN(const auto status, Ask<v1::TableStatus>(*channel_, "CreateTable", request, wait));
  return Table(channel_, status);
}

StatusOr<Collector> Client::CreateCollector(const std::string& name,
                                            const CollectorOptions& options,
                                            const Wait& wait) const {
  FOREBAY_TRY(CheckName("collector", name));
  if (options.has_device()) {
    FOREBAY_TRY(Within("collector " + Quote(name), Device::Parse(options.device()).status()));
  }
  v1::CreateCollectorRequest request;
  request.set_collector(name);
  *request.mutable_options() = options;
  FOREBAY_ASSIGN(const auto status,
                 Ask<v1::CollectorStatus>(*channel_, "CreateCollector", request, wait));
  return Collector::Open(channel_, status, on_warning_);
}

StatusOr<Table> Client::GetTable(const std::string& name, const Wait& wait) const {
  FOREBAY_ASSIGN(const auto status, AskForTable(*channel_, name, wait));
  return Table(channel_, status);
}

StatusOr<Collector> Client::GetCollector(const std::string& name, const Wait& wait) const {
  FOREBAY_ASSIGN(const auto status, AskForCollector(*channel_, name, wait));
  return Collector::Open(channel_, status, on_warning_);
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
