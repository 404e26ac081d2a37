#include "core/util/text.h"
#include "core/wire/codec.h"
#include "server/rpc/handlers/handlers.h"

namespace forebay::server {
namespace {

template <typename Request, typename Response>
class CollectorWaiter : public WaitingHandler<Request, Response> {
 public:
  using WaitingHandler<Request, Response>::WaitingHandler;

 protected:
  // Null if the request named none that exists.
  Collector* collector() const { return collector_.get(); }

 private:
  StatusOr<Signal*> Begin(Catalog& catalog) override {
    FOREBAY_ASSIGN(collector_, catalog.FindCollector(this->request()->collector()));
    return &collector_->changed();
  }

  Status Timeout() override { return collector_->Timeout(); }

  std::shared_ptr<Collector> collector_;
};

class NextBatchHandler final : public CollectorWaiter<v1::NextBatchRequest, v1::NextBatchResponse> {
 public:
  using CollectorWaiter::CollectorWaiter;

 private:
  StatusOr<bool> Attempt(v1::NextBatchResponse& response) override {
    FOREBAY_ASSIGN(const RankReaders::Share next, Next());
    if (!next.batch) return next.finished;
    // The collector keeps its own for a retry, which the trainer must not be able to write to.
    FOREBAY_ASSIGN(const Batch cast, collector()->casts().Outward(*next.batch));
    FOREBAY_TRY(collector()->Named(
        ResponseBuffer(catalog().leases(), request()->sharing(), answer().zero_copy, now())
            .SendCopy(cast, *response.mutable_batch())));
    return true;
  }

  StatusOr<RankReaders::Share> Next() {
    if (request()->as_rank())
      return collector()->NextShare(request()->reader(), request()->received());
    FOREBAY_ASSIGN(std::optional<Batch> batch,
                   collector()->Next(request()->reader(), request()->received()));
    return RankReaders::Share{std::move(batch), collector()->finished()};
  }

  Status Timeout() override {
    const std::string ranks = collector()->ranks().WaitReason(request()->reader());
    if (ranks.empty()) return collector()->Timeout();
    return collector()->Named(Error(StatusCode::kDeadlineExceeded, "timed out {}", ranks));
  }
};

class JoinRanksHandler final : public Handler {
 public:
  JoinRanksHandler(Call& call, Catalog& catalog) : call_(call), catalog_(catalog) {}
  ~JoinRanksHandler() override { Leave(); }

  void OnRequest(std::shared_ptr<const Message> message) override {
    if (collector_ != nullptr) {
      Leave();
      return call_.Finish(OkStatus());
    }
    if (call_.finished()) return;
    const Status joined = Join(static_cast<const v1::JoinRanksRequest&>(*message));
    joined.ok() ? call_.Send(std::make_unique<v1::Empty>()) : call_.Finish(joined);
  }

 private:
  Status Join(const v1::JoinRanksRequest& request) {
    FOREBAY_ASSIGN(std::shared_ptr<Collector> collector,
                   catalog_.FindCollector(request.collector()));
    FOREBAY_TRY(collector->ranks().Join(request.reader(), request.rank()));
    collector_ = std::move(collector);
    reader_ = request.reader();
    return OkStatus();
  }

  void Leave() {
    if (collector_ != nullptr) std::exchange(collector_, nullptr)->ranks().Leave(reader_);
  }

  Call& call_;
  Catalog& catalog_;
  // Set while the reader has its rank.
  std::shared_ptr<Collector> collector_;
  std::string reader_;
};

class GetWeightsHandler final
    : public CollectorWaiter<v1::GetWeightsRequest, v1::GetWeightsResponse> {
 public:
  using CollectorWaiter::CollectorWaiter;

 private:
  StatusOr<bool> Attempt(v1::GetWeightsResponse& response) override {
    FOREBAY_TRY(collector()->closed());
    const Weights& weights = collector()->weights();
    if (weights.version <= std::max<int64_t>(request()->newer_than(), 0))
      return !request()->has_newer_than() || timed_out();
    response.set_version(weights.version);
    response.mutable_params()->insert(weights.params.begin(), weights.params.end());
    if (weights.tensors != nullptr)
      answer().zero_copy.Encode(*weights.tensors, *response.mutable_tensors());
    return true;
  }
};

class EvaluateHandler final : public CollectorWaiter<v1::EvaluateRequest, v1::Episodes> {
 public:
  using CollectorWaiter::CollectorWaiter;

  ~EvaluateHandler() override {
    if (collector() != nullptr) collector()->CancelEvaluation(this);
  }

 private:
  StatusOr<bool> Attempt(v1::Episodes& response) override {
    const auto explore =
        request()->has_explore() ? std::optional(request()->explore()) : std::nullopt;
    FOREBAY_ASSIGN(const auto episodes,
                   collector()->Evaluate(this, request()->episodes(), explore));
    if (episodes) response.mutable_episodes()->Assign(episodes->begin(), episodes->end());
    return episodes.has_value();
  }
};

class PublishHandler final : public Handler {
 public:
  PublishHandler(Call& call, Catalog& catalog) : call_(call), catalog_(catalog) {}

  void OnRequest(std::shared_ptr<const Message> request) override {
    auto response = std::make_unique<v1::PublishResponse>();
    const Status status =
        Publish(std::static_pointer_cast<const v1::PublishRequest>(request), *response);
    if (status.ok()) call_.Send(std::move(response));
    call_.Finish(status);
  }

 private:
  Status Publish(const std::shared_ptr<const v1::PublishRequest>& request,
                 v1::PublishResponse& response) {
    FOREBAY_ASSIGN(const bool repeated, catalog_.dedup_cache().Repeat(request->id(), response));
    if (repeated) return OkStatus();
    FOREBAY_ASSIGN(const auto collector, catalog_.FindCollector(request->collector()));
    std::shared_ptr<const Batch> tensors;
    if (request->has_tensors()) {
      StatusOr<Batch> decoded = DecodeBatch(request->tensors(), request);
      if (!request->tensors().shape().empty()) decoded = Invalid("weights take no batch shape");
      if (decoded.ok()) FOREBAY_TRY(collector->Named(CheckFitsMessage(1, decoded->bytes())));
      FOREBAY_TRY(collector->Named(decoded.status()));
      const auto counted = WithinBudget(*std::move(decoded), catalog_.budget());
      FOREBAY_TRY(collector->Named(counted.status()));
      tensors = *counted;
    }
    std::map<std::string, double> params;
    for (const auto& param : request->params()) {
      FOREBAY_TRY(collector->Named(CheckName("parameter", param.first)));
      params[param.first] = param.second;
    }
    FOREBAY_ASSIGN(const int64_t version, collector->Publish(std::move(tensors), params));
    response.set_version(version);
    catalog_.dedup_cache().Keep(request->id(), response);
    return OkStatus();
  }

  Call& call_;
  Catalog& catalog_;
};

class WatchWarningsHandler final : public Handler {
 public:
  WatchWarningsHandler(Call& call, Catalog& catalog)
      : call_(call), catalog_(catalog), task_(call.domain().scheduler(), [this] { Pump(); }) {}

  void OnRequest(std::shared_ptr<const Message> message) override {
    const auto& request = static_cast<const v1::WatchWarningsRequest&>(*message);
    const auto found = catalog_.FindCollector(request.collector());
    if (!found.ok()) return call_.Finish(found.status());
    collector_ = *found;
    // A number past the end is from before a crash.
    next_ = request.first() > collector_->warnings().end() ? 0 : request.first();
    task_.Listen(collector_->warned());
    task_.RunSoon();
  }

  void OnSent() override { task_.RunSoon(); }

 private:
  void Pump() {
    if (!collector_->closed().ok()) return call_.Finish(OkStatus());
    const RecentLog<v1::Warning>& warnings = collector_->warnings();
    next_ = std::max(next_, warnings.first());
    if (call_.CanSend() && next_ < warnings.end()) {
      call_.Send(std::make_unique<v1::Warning>(warnings.at(next_++)));
    }
  }

  Call& call_;
  Catalog& catalog_;
  std::shared_ptr<Collector> collector_;
  int64_t next_ = 0;
  Task task_;
};

}  // namespace

void AddCollectorHandlers(Catalog& catalog, Handlers& handlers) {
  handlers["CreateCollector"] = Immediate<v1::CreateCollectorRequest, v1::CollectorStatus>(
      RouteTo(catalog.domain()), [&catalog](const auto& request, auto& response) -> Status {
        FOREBAY_ASSIGN(const auto collector,
                       catalog.CreateCollector(request.collector(), request.options()));
        collector->domain()->Run([&] { collector->Describe(response); });
        return OkStatus();
      });
  handlers["GetCollector"] = Immediate<v1::CollectorName, v1::CollectorStatus>(
      RouteByName<v1::CollectorName>(catalog),
      [&catalog](const auto& request, auto& response) -> Status {
        FOREBAY_ASSIGN(const auto collector, catalog.FindCollector(request.collector()));
        collector->Describe(response);
        return OkStatus();
      });
  handlers["DeleteCollector"] = Once<v1::CollectorName, v1::Empty>(
      RouteTo(catalog.domain()), catalog.dedup_cache(), [&catalog](const auto& request, auto&) {
        return catalog.DeleteCollector(request.collector());
      });
  handlers["GetEpisodes"] = Immediate<v1::GetEpisodesRequest, v1::Episodes>(
      RouteByName<v1::GetEpisodesRequest>(catalog),
      [&catalog](const auto& request, auto& response) -> Status {
        FOREBAY_ASSIGN(const auto collector, catalog.FindCollector(request.collector()));
        collector->episode_tracker().ListEpisodes(request.cursor(), response);
        return OkStatus();
      });
  handlers["NextBatch"] =
      MethodOf<NextBatchHandler>(catalog, RouteByName<v1::NextBatchRequest>(catalog));
  handlers["JoinRanks"] =
      MethodOf<JoinRanksHandler>(catalog, RouteByName<v1::JoinRanksRequest>(catalog));
  handlers["GetWeights"] =
      MethodOf<GetWeightsHandler>(catalog, RouteByName<v1::GetWeightsRequest>(catalog));
  handlers["Evaluate"] =
      MethodOf<EvaluateHandler>(catalog, RouteByName<v1::EvaluateRequest>(catalog));
  handlers["Publish"] = MethodOf<PublishHandler>(catalog, RouteByName<v1::PublishRequest>(catalog));
  handlers["WatchWarnings"] =
      MethodOf<WatchWarningsHandler>(catalog, RouteByName<v1::WatchWarningsRequest>(catalog));
}

}  // namespace forebay::server
