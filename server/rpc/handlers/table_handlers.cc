#include "core/wire/codec.h"
#include "server/config/options.h"
#include "server/replay/index/ingest.h"
#include "server/rpc/handlers/handlers.h"

namespace forebay::server {
namespace {

// A method that changes a table's frames, and says how many.
template <typename Request, typename Change>
Method FrameChange(Catalog& catalog, Change change) {
  return Once<Request, v1::FrameCount>(
      RouteByName<Request>(catalog), catalog.dedup_cache(),
      [&catalog, change](const Request& request, auto& response) -> Status {
        FOREBAY_ASSIGN(const auto table, catalog.FindTable(request.table()));
        FOREBAY_ASSIGN(const int64_t count, StatusOr<int64_t>(change(*table, request)));
        response.set_count(count);
        return OkStatus();
      });
}

int64_t EndEpisodes(Table& table, const v1::EndEpisodesRequest& request) {
  Writers writers;
  for (const std::string& name : request.writers())
    writers.insert(HashOfWriter(name, request.handle()));
  if (writers.empty()) writers.insert(HashOfWriter("", request.handle()));
  return table.contents() == nullptr ? 0 : table.contents()->EndEpisodes(writers);
}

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
  handlers["CreateTable"] = Immediate<v1::CreateTableRequest, v1::TableStatus>(
      RouteTo(catalog.domain()), [&catalog](const auto& request, auto& response) -> Status {
        FOREBAY_ASSIGN(const auto table, catalog.CreateTable(request.table(), request.options()));
        table->domain()->Run([&] { table->Describe(response); });
        return OkStatus();
      });
  handlers["GetTable"] = Immediate<v1::TableName, v1::TableStatus>(
      RouteByName<v1::TableName>(catalog),
      [&catalog](const auto& request, auto& response) -> Status {
        FOREBAY_ASSIGN(const auto table, catalog.FindTable(request.table()));
        table->Describe(response);
        return OkStatus();
      });
  handlers["DeleteTable"] = Once<v1::TableName, v1::Empty>(
      RouteTo(catalog.domain()), catalog.dedup_cache(),
      [&catalog](const auto& request, auto&) { return catalog.DeleteTable(request.table()); });
  handlers["SetRateLimit"] = Immediate<v1::SetRateLimitRequest, v1::Empty>(
      RouteByName<v1::SetRateLimitRequest>(catalog),
      [&catalog](const auto& request, auto&) -> Status {
        FOREBAY_ASSIGN(const auto table, catalog.FindTable(request.table()));
        return SetRateLimit(*table, request);
      });
  handlers["EndEpisodes"] = FrameChange<v1::EndEpisodesRequest>(catalog, EndEpisodes);
  handlers["UpdatePriorities"] = FrameChange<v1::UpdatePrioritiesRequest>(
      catalog, [](Table& table, const auto& request) -> StatusOr<int64_t> {
        FOREBAY_TRY(table.CheckKeys(SpanOf(request.keys())));
        return table.UpdatePriorities(SpanOf(request.keys()), SpanOf(request.priorities()));
      });
  handlers["DeleteFrames"] = FrameChange<v1::DeleteFramesRequest>(
      catalog, [](Table& table, const auto& request) -> StatusOr<int64_t> {
        FOREBAY_TRY(table.CheckKeys(SpanOf(request.keys())));
        return table.Delete(SpanOf(request.keys()));
      });
  handlers["ClearTable"] =
      FrameChange<v1::TableName>(catalog, [](Table& table, const auto&) { return table.Clear(); });
}

}  // namespace forebay::server
