#include "core/wire/codec.h"
#include "core/wire/image_codec.h"
#include "server/config/options.h"
#include "server/replay/index/ingest.h"
#include "server/rpc/handlers/handlers.h"

namespace forebay::server {
namespace {

template <typename T>
std::span<const T> SpanOf(const google::protobuf::RepeatedField<T>& field) {
  return {field.data(), static_cast<size_t>(field.size())};
}

// Adds a method that changes a table's frames, and says how many.
template <typename Request, typename Change>
void AddFrameChange(Handlers& handlers, const char* method, Catalog& catalog, Change change) {
  AddOnce<Request, v1::FrameCount>(
      handlers, method, catalog.dedup_cache(),
      [&catalog, change](const Request& request, auto& response) -> Status {
        FOREBAY_ASSIGN(const auto table, catalog.FindTable(request.table()));
        FOREBAY_ASSIGN(const int64_t count, StatusOr<int64_t>(change(*table, request)));
        response.set_count(count);
        return OkStatus();
      });
}

StatusOr<Device> OriginOf(const v1::ExtendRequest& request) {
  if (request.has_host_device()) return Device::Parse(request.host_device());
  if (!request.has_gpu()) return Device();
  if (const std::optional<Device> gpu = Device::WithUuid(request.gpu())) return *gpu;
  return Error(StatusCode::kFailedPrecondition,
               "its device is \"auto\", and the write comes from a GPU that the daemon does not "
               "have{}; name the table's device",
               Gpus().ok() ? "" : fmt::format(" ({})", MessageOf(Gpus().status())));
}

int64_t EndEpisodes(Table& table, const v1::EndEpisodesRequest& request) {
  Writers writers;
  for (const std::string& name : request.writers())
    writers.insert(HashOfWriter(name, request.handle()));
  if (writers.empty()) writers.insert(HashOfWriter("", request.handle()));
  return table.contents() == nullptr ? 0 : table.contents()->EndEpisodes(writers);
}

class ExtendHandler final : public WaitingHandler<v1::ExtendRequest, v1::ExtendResponse> {
 public:
  using WaitingHandler::WaitingHandler;

 private:
  StatusOr<Signal*> Begin(Catalog& catalog) override {
    FOREBAY_ASSIGN(table_, catalog.FindTable(request()->table()));
    if (const Status decoded = Decode(); !decoded.ok())
      return table_->Named(NothingWritten(decoded));
    FOREBAY_TRY(table_->CheckWrite(incoming_));
    place_.emplace(table_->writer_line(), [this] { return table_->AdmitsWrite(); });
    return &table_->changed();
  }

  Status Decode() {
    FOREBAY_ASSIGN(Batch batch, DecodeBatch(request()->batch(), request()));
    FOREBAY_ASSIGN(batch, ImageUnpacker().Unpack(batch, 1, request()->images()));
    FOREBAY_ASSIGN(const Batch cast, table_->CastInFromCaller(batch));
    const WriteContext context = {.handle = request()->handle(),
                                  .session = request()->session(),
                                  .first_write = request()->first_write(),
                                  .one_step = request()->one_step(),
                                  .mask = SpanOf(request()->mask()),
                                  .uncast = &batch};
    FOREBAY_ASSIGN(incoming_,
                   Ingest(cast, request()->writer(), SpanOf(request()->priorities()), context));
    incoming_.after_crash =
        request()->has_previous_key() && table_->PredatesCrash(request()->previous_key());
    if (table_->options().device() == kAutoDevice && table_->contents() == nullptr) {
      FOREBAY_ASSIGN(incoming_.origin, OriginOf(*request()));
    }
    return OkStatus();
  }

  StatusOr<bool> Attempt(v1::ExtendResponse& response) override {
    // Each time, since the first copy of the request may be waiting too.
    FOREBAY_ASSIGN(const bool repeated, catalog().dedup_cache().Repeat(request()->id(), response));
    if (repeated) return true;
    FOREBAY_TRY(table_->closed());
    if (!place_->Ask(table_->AdmitsWrite())) {
      if (!waiter_) waiter_.emplace(table_->writers());
      return false;
    }
    response.set_count(incoming_.frames.rows());
    response.mutable_skipped_rows()->Add(incoming_.masked_lanes.begin(),
                                         incoming_.masked_lanes.end());
    FOREBAY_ASSIGN(const int64_t first_key, table_->Write(std::move(incoming_)));
    response.set_first_key(first_key);
    catalog().dedup_cache().Keep(request()->id(), response);
    return true;
  }

  Status Timeout() override { return table_->WriteTimeout(); }

  std::shared_ptr<Table> table_;
  Incoming incoming_;
  std::optional<WaitCounter::Waiter> waiter_;
  std::optional<WaitingLine::Place> place_;
};

Status SetRateLimit(Table& table, const v1::SetRateLimitRequest& request) {
  v1::TableOptions options = table.options();
  options.clear_samples_per_insert();
  options.clear_tolerance();
  if (request.has_samples_per_insert())
    options.set_samples_per_insert(request.samples_per_insert());
  if (request.has_tolerance()) options.set_tolerance(request.tolerance());
  const StatusOr<v1::TableOptions> resolved = Resolve(options);
  FOREBAY_TRY(table.Named(resolved.status()));
  return table.SetRateLimit(RateLimitOf(*resolved));
}

}  // namespace

void AddTableHandlers(Catalog& catalog, Handlers& handlers) {
  AddImmediate<v1::CreateTableRequest, v1::TableStatus>(
      handlers, "CreateTable", [&catalog](const auto& request, auto& response) -> Status {
        FOREBAY_ASSIGN(const auto table, catalog.CreateTable(request.table(), request.options()));
        table->Describe(response);
        return OkStatus();
      });
  AddImmediate<v1::TableName, v1::TableStatus>(
      handlers, "GetTable", [&catalog](const auto& request, auto& response) -> Status {
        FOREBAY_ASSIGN(const auto table, catalog.FindTable(request.table()));
        table->Describe(response);
        return OkStatus();
      });
  AddOnce<v1::TableName, v1::Empty>(
      handlers, "DeleteTable", catalog.dedup_cache(),
      [&catalog](const auto& request, auto&) { return catalog.DeleteTable(request.table()); });
  AddImmediate<v1::SetRateLimitRequest, v1::Empty>(
      handlers, "SetRateLimit", [&catalog](const auto& request, auto&) -> Status {
        FOREBAY_ASSIGN(const auto table, catalog.FindTable(request.table()));
        return SetRateLimit(*table, request);
      });
  AddHandler<ExtendHandler>(handlers, "Extend", catalog);
  AddFrameChange<v1::EndEpisodesRequest>(handlers, "EndEpisodes", catalog, EndEpisodes);
  AddFrameChange<v1::UpdatePrioritiesRequest>(
      handlers, "UpdatePriorities", catalog,
      [](Table& table, const auto& request) -> StatusOr<int64_t> {
        FOREBAY_TRY(table.CheckKeys(SpanOf(request.keys())));
        return table.UpdatePriorities(SpanOf(request.keys()), SpanOf(request.priorities()));
      });
  AddFrameChange<v1::DeleteFramesRequest>(
      handlers, "DeleteFrames", catalog,
      [](Table& table, const auto& request) -> StatusOr<int64_t> {
        FOREBAY_TRY(table.CheckKeys(SpanOf(request.keys())));
        return table.Delete(SpanOf(request.keys()));
      });
  AddFrameChange<v1::TableName>(handlers, "ClearTable", catalog,
                                [](Table& table, const auto&) { return table.Clear(); });
}

}  // namespace forebay::server
