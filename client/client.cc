#include "client/client.h"

#include <atomic>
#include <cstring>

#include "client/calls.h"
#include "client/mailbox_channel.h"
#include "client/receiver.h"
#include "client/senders.h"
#include "core/net/secrets.h"
#include "core/util/log.h"
#include "core/util/text.h"
#include "core/version.h"

namespace forebay {
namespace {

// An older daemon would ignore the fields that it does not know, and so link frames wrongly.
Status CheckDaemonVersion(const std::string& address, const std::string& version) {
  if (strverscmp(version.c_str(), kOldestDaemon) >= 0) return OkStatus();
  return Error(
      StatusCode::kFailedPrecondition,
      "the daemon at {} is version {}, and this client needs {} or later; upgrade the daemon",
      address, Quote(version), kOldestDaemon);
}

// The names among the options that mean this process's hardware, each with where it stands.
template <typename Options>
std::vector<std::pair<const char*, std::string*>> OwnDevices(Options& options) {
  std::vector<std::pair<const char*, std::string*>> names;
  if constexpr (std::is_same_v<Options, CollectorOptions>) {
    if (!options.has_device()) options.set_device("cpu");
    names.emplace_back("", options.mutable_device());
  }
  for (v1::Transform& transform : *options.mutable_transforms()) {
    if (!transform.has_device_cast()) continue;
    v1::DeviceCast& cast = *transform.mutable_device_cast();
    names.emplace_back("DeviceCast: ", cast.mutable_device());
    if (cast.has_orig_device()) names.emplace_back("DeviceCast: ", cast.mutable_orig_device());
  }
  return names;
}

template <typename Options>
Status CheckOwnDevices(Options options) {
  for (const auto& [where, name] : OwnDevices(options)) {
    const Status parsed = Device::Parse(*name).status();
    if (!parsed.ok()) return Error(parsed.code(), "{}{}", where, MessageOf(parsed));
  }
  return OkStatus();
}

// Only this process can tell that "cuda" is its "cuda:0". So if the name is taken, it asks again in
// the existing spellings of its devices.
template <typename Request, typename AskForExisting>
std::invoke_result_t<AskForExisting> Create(Channel& channel, const char* method, Request& request,
                                            const Wait& wait, AskForExisting ask_for_existing) {
  using Result = std::invoke_result_t<AskForExisting>;
  Result created = Ask<typename Result::value_type>(channel, method, request, wait);
  if (!absl::IsAlreadyExists(created.status())) return created;
  Result existing = ask_for_existing();
  if (!existing.ok()) return created;
  const auto wanted = OwnDevices(*request.mutable_options());
  const auto had = OwnDevices(*existing->mutable_options());
  for (size_t i = 0; i < std::min(wanted.size(), had.size()); ++i) {
    if (Device::Parse(*had[i].second) == Device::Parse(*wanted[i].second))
      *wanted[i].second = *had[i].second;
  }
  return Ask<typename Result::value_type>(channel, method, request, wait);
}

// The daemon refuses another user with the same code.
bool IsOfWorkerToken(const Status& refusal) {
  return absl::IsPermissionDenied(refusal) &&
         MessageOf(refusal).find(kWorkerTokenLimit) != std::string::npos;
}

v1::Warning CrashWarning(const std::string& address) {
  static std::atomic<int64_t> number = 0;
  v1::Warning warning;
  warning.set_number(number++);
  warning.set_worker(-1);
  warning.set_message(fmt::format(
      "the daemon at {} did not stop cleanly, and has gone back to a checkpoint: later frames, "
      "weights, tables and deletions are undone",
      Printable(address)));
  return warning;
}

}  // namespace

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
  client.writers_ = std::make_shared<ClientWriters>();
  client.senders_ = std::make_shared<Senders>();
  client.on_warning_ = std::move(options.on_warning);
  if (!client.on_warning_)
    client.on_warning_ = [](const v1::Warning& w) { LogWarning(w.message()); };
  const Wait wait = {options.connect_timeout, options.interrupted};
  FOREBAY_ASSIGN(client.channel_, Channel::Connect(address, wait, options.connection));
  v1::GetStatusRequest request;
  request.set_brief(true);
  const auto answer = Ask<v1::ServerStatus>(*client.channel_, "GetStatus", request, wait);
  client.only_for_weights_ = IsOfWorkerToken(answer.status());
  if (client.only_for_weights_) {
    client.receiver_ = MakeForkSafe<Receiver>(client.channel_, options.transport, answer.status());
    return client;
  }
  FOREBAY_TRY(answer.status());
  const v1::ServerStatus& status = *answer;
  client.metrics_url_ = status.metrics_url();
  client.compatible_ = CheckDaemonVersion(address, status.version());
  client.channel_->FollowHistory(
      status.history(), [address, tell = client.on_warning_] { tell(CrashWarning(address)); });
  const Status shares = CheckSharing(options.transport, status.sharing());
  if (options.transport == TransportChoice::kShared)
    FOREBAY_TRY(Within("the transport cannot be \"shared\"", shares));
  if (shares.ok())
    client.channel_ = client.mailbox_ = MakeForkSafe<MailboxChannel>(client.channel_, address);
  client.receiver_ = MakeForkSafe<Receiver>(client.channel_, options.transport, shares);
  return client;
}

TransportStatus Client::transport() const { return receiver_->status(); }

void Client::ReleaseSharedMemory() const {
  if (!CheckNotForked().ok()) return;
  receiver_->EndCommonLease();
  if (mailbox_ != nullptr) mailbox_->Release();
}

Status Client::DrainWrites(const Wait& wait) const {
  if (!CheckNotForked().ok()) return OkStatus();
  return senders_->updates.ForEach(&UpdateSender::DrainColumns, wait, {},
                                   senders_->writes.ForEach(&WriteQueue::Drain, wait));
}

StatusOr<Table> Client::CreateTable(const std::string& name, const TableOptions& options,
                                    const Wait& wait) const {
  FOREBAY_TRY(compatible_);
  FOREBAY_TRY(CheckName("table", name));
  v1::CreateTableRequest request;
  request.set_table(name);
  *request.mutable_options() = options;
  FOREBAY_TRY(Within("table " + Quote(name), CheckOwnDevices(options)));
  FOREBAY_ASSIGN(const auto status, Create(*channel_, "CreateTable", request, wait,
                                           [&] { return AskForTable(*channel_, name, wait); }));
  return Table(channel_, receiver_, writers_, *senders_, status);
}

StatusOr<Collector> Client::CreateCollector(const std::string& name,
                                            const CollectorOptions& options,
                                            const Wait& wait) const {
  FOREBAY_TRY(compatible_);
  FOREBAY_TRY(CheckName("collector", name));
  v1::CreateCollectorRequest request;
  request.set_collector(name);
  *request.mutable_options() = options;
  FOREBAY_TRY(Within("collector " + Quote(name), CheckOwnDevices(options)));
  FOREBAY_ASSIGN(const auto status, Create(*channel_, "CreateCollector", request, wait,
                                           [&] { return AskForCollector(*channel_, name, wait); }));
  return Collector::Open(channel_, receiver_, status, on_warning_);
}

StatusOr<Table> Client::GetTable(const std::string& name, const Wait& wait) const {
  FOREBAY_TRY(compatible_);
  FOREBAY_ASSIGN(const auto status, AskForTable(*channel_, name, wait));
  return Table(channel_, receiver_, writers_, *senders_, status);
}

StatusOr<Collector> Client::GetCollector(const std::string& name, const Wait& wait) const {
  FOREBAY_TRY(compatible_);
  if (!only_for_weights_) {
    FOREBAY_ASSIGN(const auto status, AskForCollector(*channel_, name, wait));
    return Collector::Open(channel_, receiver_, status, on_warning_);
  }
  FOREBAY_TRY(CheckName("collector", name));
  v1::CollectorStatus known;
  known.set_name(name);
  known.mutable_options()->set_device("cpu");
  FOREBAY_ASSIGN(Collector collector, Collector::Open(channel_, receiver_, known, nullptr));
  // Only to learn whether it exists.
  FOREBAY_TRY(collector.Weights(INT64_MAX, {0, wait.interrupted}).status());
  return collector;
}

Status Client::DeleteTable(const std::string& name, const Wait& wait) const {
  FOREBAY_TRY(CheckName("table", name));
  v1::TableName request;
  request.set_table(name);
  FOREBAY_TRY(senders_->writes.ForEach(&WriteQueue::SettleQuietly, wait, name));
  FOREBAY_TRY(Ask<v1::Empty>(*channel_, "DeleteTable", request, wait).status());
  receiver_->confirmer().Forget(name);
  // Writes that the table was holding back must not reach a new one of this name.
  return senders_->writes.ForEach(&WriteQueue::AwaitAnswers, wait, name);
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

StatusOr<v1::CheckpointInfo> Client::Checkpoint(const Wait& wait) const {
  FOREBAY_TRY(senders_->writes.ForEach(&WriteQueue::SettleQuietly, wait));
  FOREBAY_TRY(senders_->updates.ForEach(&UpdateSender::AwaitColumns, wait));
  v1::CheckpointRequest request;
  FOREBAY_ASSIGN(const auto response,
                 Ask<v1::CheckpointResponse>(*channel_, "Checkpoint", request, wait));
  return response.checkpoint();
}

}  // namespace forebay
