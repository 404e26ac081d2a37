#include "core/codec.h"
#include "server/options.h"
#include "server/replay/ingest.h"
#include "server/rpc/handlers.h"

namespace forebay::server {
namespace {

class ExtendHandler final : public WaitingHandler<v1::ExtendRequest, v1::ExtendResponse> {
 public:
  using WaitingHandler::WaitingHandler;

 private:
  StatusOr<Signal*> Begin(Catalog& catalog) override {
    FOREBAY_ASSIGN(table_, catalog.FindTable(request()->table()));
    StatusOr<Batch> batch = DecodeBatch(request()->batch(), request());
    if (batch.ok()) batch = ToStoredRows(*batch);
    FOREBAY_TRY(table_->Named(batch.status()));
    rows_ = *std::move(batch);
    // A write that will be refused is refused without waiting.
    FOREBAY_TRY(table_->CheckSchema(rows_.schema()));
    return &table_->changed();
  }

  StatusOr<bool> Attempt(v1::ExtendResponse& response) override {
    FOREBAY_TRY(table_->closed());
    if (!table_->AdmitsWrite()) {
      if (!waiter_) waiter_.emplace(table_->writers());
      return false;
    }
    FOREBAY_ASSIGN(const int64_t first_key, table_->Write(rows_));
    response.set_first_key(first_key);
    response.set_count(rows_.rows());
    return true;
  }

  Status Timeout() override { return table_->WriteTimeout(); }

  std::shared_ptr<Table> table_;
  Batch rows_;
  std::optional<WaitCounter::Waiter> waiter_;
};

// One caller's place at a table, for single samples and streams alike.
class Sampler {
 public:
  Status Open(Catalog& catalog, const v1::SampleRequest& request) {
    FOREBAY_ASSIGN(table_, catalog.FindTable(request.table()));
    batch_size_ = request.batch_size();
    if (batch_size_ >= 1) return OkStatus();
    return table_->Named(Invalid("batch_size is {}; it must be at least 1", batch_size_));
  }

  Table* table() const { return table_.get(); }
  int64_t batch_size() const { return batch_size_; }

  // Whether a batch may be drawn now. If not, the caller counts as waiting.
  StatusOr<bool> Admitted() {
    FOREBAY_TRY(table_->closed());
    FOREBAY_TRY(table_->TakeFeederError());
    if (table_->AdmittedSamples(batch_size_, 1) == 1) {
      waiter_.reset();
      FOREBAY_TRY(table_->Named(CheckFitsMessage(batch_size_, table_->sample_row_bytes())));
      return true;
    }
    FOREBAY_TRY(table_->FeederBreakdown());
    if (!waiter_) {
      waiter_.emplace(table_->samplers());
      // A collector that another table holds back must learn that this one starves.
      table_->changed().Notify();
    }
    return false;
  }

 private:
  std::shared_ptr<Table> table_;
  int64_t batch_size_ = 0;
  std::optional<WaitCounter::Waiter> waiter_;
};

class SampleHandler final : public WaitingHandler<v1::SampleRequest, v1::Batch> {
 public:
  using WaitingHandler::WaitingHandler;

 private:
  StatusOr<Signal*> Begin(Catalog& catalog) override {
    FOREBAY_TRY(sampler_.Open(catalog, *request()));
    return &sampler_.table()->changed();
  }

  StatusOr<bool> Attempt(v1::Batch& response) override {
    FOREBAY_ASSIGN(const bool admitted, sampler_.Admitted());
    if (!admitted) return false;
    FOREBAY_ASSIGN(const Batch sample, sampler_.table()->Sample(sampler_.batch_size()));
    EncodeBatch(sample, response);
    return true;
  }

  Status Timeout() override { return sampler_.table()->SampleTimeout(); }

  Sampler sampler_;
};

class StreamSamplesHandler final : public Handler {
 public:
  StreamSamplesHandler(Call& call, Catalog& catalog)
      : call_(call), catalog_(catalog), task_(catalog.scheduler(), [this] { Check(Pump()); }) {}

  ~StreamSamplesHandler() override {
    if (refundable_ && sent_ > consumed_) {
      sampler_.table()->Refund((sent_ - consumed_) * sampler_.batch_size());
    }
  }

  void OnRequest(std::shared_ptr<const Message> message) override {
    const auto& request = static_cast<const v1::StreamSamplesRequest&>(*message);
    if (sampler_.table() == nullptr) Check(Open(request));
    consumed_ = std::clamp(request.consumed(), consumed_, sent_);
    if (request.last()) call_.Finish(OkStatus());
    task_.RunSoon();
  }

  void OnSent() override { task_.RunSoon(); }

 private:
  static constexpr int64_t kDefaultPrefetchBytes = 4 << 20;
  static constexpr int64_t kMessageBytes = 1 << 20;
  // Each batch has a fixed cost in names and shapes, which its bytes do not show.
  static constexpr int64_t kMaxDefaultPrefetch = 512;
  static constexpr int64_t kMaxBatchesPerMessage = 256;

  Status Open(const v1::StreamSamplesRequest& request) {
    FOREBAY_TRY(sampler_.Open(catalog_, request.sample()));
    if (request.has_prefetch() && request.prefetch() < 1) {
      return Invalid("prefetch is {}; it must be at least 1", request.prefetch());
    }
    prefetch_ = request.prefetch();
    task_.Listen(sampler_.table()->changed());
    return OkStatus();
  }

  Status Pump() {
    if (call_.finished()) return OkStatus();
    Table& table = *sampler_.table();
    had_feeder_ = had_feeder_ || !table.feeders().empty();
    if (!call_.CanSend() || (prefetch_ > 0 && sent_ - consumed_ >= prefetch_)) return OkStatus();
    FOREBAY_ASSIGN(const bool admitted, sampler_.Admitted());
    if (!admitted) {
      if (had_feeder_ && table.FeedersFinished()) End(OkStatus());
      return OkStatus();
    }
    const int64_t size = sampler_.batch_size();
    const int64_t batch_bytes = size * table.sample_row_bytes();
    if (prefetch_ == 0) {
      prefetch_ = std::clamp<int64_t>(kDefaultPrefetchBytes / batch_bytes, 2, kMaxDefaultPrefetch);
    }
    const int64_t fit = std::clamp<int64_t>(kMessageBytes / batch_bytes, 1, kMaxBatchesPerMessage);
    const int64_t batches =
        table.AdmittedSamples(size, std::min(fit, prefetch_ - (sent_ - consumed_)));
    // One gather for all of them: on a GPU, each launch can cost the trainer a time slice.
    FOREBAY_ASSIGN(const Batch rows, table.Sample(batches * size));
    auto response = std::make_unique<v1::StreamSamplesResponse>();
    response->set_prefetch(prefetch_);
    for (int64_t i = 0; i < batches; ++i)
      EncodeBatch(rows.Rows(i * size, size), *response->add_batches());
    sent_ += batches;
    call_.Send(std::move(response));
    return OkStatus();
  }

  void Check(const Status& status) {
    if (!status.ok()) End(status);
  }

  // When this side ends the stream, the client still reads all that was sent.
  void End(const Status& status) {
    refundable_ = false;
    call_.Finish(status);
  }

  Call& call_;
  Catalog& catalog_;
  Sampler sampler_;
  // 0 until the size of a batch is known.
  int64_t prefetch_ = 0;
  int64_t sent_ = 0;
  int64_t consumed_ = 0;
  bool refundable_ = true;
  // Without one, the table is left to writers, and nothing says that they have finished.
  bool had_feeder_ = false;
  Task task_;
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
  AddImmediate<v1::TableName, v1::Empty>(
      handlers, "DeleteTable",
      [&catalog](const auto& request, auto&) { return catalog.DeleteTable(request.table()); });
  AddImmediate<v1::SetRateLimitRequest, v1::Empty>(
      handlers, "SetRateLimit", [&catalog](const auto& request, auto&) -> Status {
        FOREBAY_ASSIGN(const auto table, catalog.FindTable(request.table()));
        return SetRateLimit(*table, request);
      });
  AddHandler<ExtendHandler>(handlers, "Extend", catalog);
  AddHandler<SampleHandler>(handlers, "Sample", catalog);
  AddHandler<StreamSamplesHandler>(handlers, "StreamSamples", catalog);
}

}  // namespace forebay::server
