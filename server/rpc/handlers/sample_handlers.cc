#include <deque>

#include "core/data/batch_ops.h"
#include "core/wire/codec.h"
#include "server/checks.h"
#include "server/replay/sampling/prefetch_window.h"
#include "server/replay/sampling/sampler.h"
#include "server/rpc/handlers/handlers.h"

namespace forebay::server {
namespace {

StatusOr<std::unique_ptr<Sampler>> OpenSampler(Catalog& catalog, const v1::SampleRequest& request) {
  FOREBAY_ASSIGN(std::shared_ptr<Table> table, catalog.FindTable(request.table()));
  FOREBAY_ASSIGN(std::unique_ptr<Sampler> sampler,
                 Sampler::Open(table, request.batch_size(), request.options()));
  if (request.has_out()) FOREBAY_TRY(table->Named(sampler->DrawOnlyFor(request.out())));
  if (request.hold_seconds() != 0) {
    FOREBAY_TRY(table->Named(sampler->HoldSamples({request.id().sender(), request.id().number()},
                                                  request.hold_seconds())));
  }
  return sampler;
}

std::vector<Batch> TakeBatches(std::vector<Sample> samples) {
  std::vector<Batch> batches;
  batches.reserve(samples.size());
  for (Sample& sample : samples) batches.push_back(std::move(sample.batch));
  return batches;
}

class SampleHandler final : public WaitingHandler<v1::SampleRequest, v1::Batch> {
 public:
  using WaitingHandler::WaitingHandler;

 private:
  StatusOr<Signal*> Begin(Catalog& catalog) override {
    FOREBAY_ASSIGN(sampler_, OpenSampler(catalog, *request()));
    return &sampler_->table().changed();
  }

  StatusOr<bool> Attempt(v1::Batch& response) override {
    if (request()->outline()) return Outline(response);
    RequestDedupCache& dedup_cache = catalog().dedup_cache();
    ResponseBuffer response_buffer(catalog().leases(), request()->sharing(), answer().zero_copy,
                                   now());
    FOREBAY_ASSIGN(const std::optional<Batch> earlier, dedup_cache.RepeatSample(request()->id()));
    if (earlier) return SendCopy(*earlier, response_buffer, response);
    FOREBAY_ASSIGN(const bool admitted, sampler_->Admitted());
    if (sampler_->indexing()) return false;
    if (request()->has_end_as_stream_since() &&
        sampler_->Exhausted(request()->end_as_stream_since())) {
      return sampler_->table().Named(
          absl::OutOfRangeError("every collector that feeds it has finished"));
    }
    // A probe draws nothing and so needs no turn, for which it might wait behind its own stream.
    if (request()->probe())
      return sampler_->table().admission().AdmitsSample(sampler_->query(), /*prefetching=*/false);
    if (!admitted) return false;
    if (KeepsSamples() && !sampler_->StaysOnGpu(response_buffer)) {
      // The sender's last sample, this one, and its copy.
      const auto bytes = 3 * static_cast<double>(sampler_->batch_bytes());
      FOREBAY_TRY(sampler_->table().Named(
          catalog().budget().CheckFits("a sample that is kept for a retry", bytes)));
    }
    FOREBAY_ASSIGN(auto samples, sampler_->Draw({&sampler_->query().beta, 1}, &response_buffer));
    if (samples.empty()) return false;
    // One that stays on its GPU goes without that safety, which would take it through the host.
    if (KeepsSamples() && !samples[0].batch.device().is_cuda()) FOREBAY_TRY(Keep(samples[0]));
    answer().filled = samples[0].filled;
    response_buffer.Send(TakeBatches(std::move(samples)), [&]() -> v1::Batch& { return response; });
    return true;
  }

  StatusOr<bool> Outline(v1::Batch& response) const {
    const Table& table = sampler_->table();
    FOREBAY_TRY(table.closed());
    const StatusOr<bool> known = sampler_->Outline(response);
    FOREBAY_TRY(table.Named(known.status()));
    if (!*known) FOREBAY_TRY(sampler_->table().feeders().FatalError());
    return known;
  }

  // Without a hold, frames that leave their table would be lost with the answer.
  bool KeepsSamples() const {
    return sampler_->table().options().has_max_times_sampled() && !sampler_->next_hold() &&
           !request()->id().sender().empty();
  }

  // A repeated request or a checkpoint may want the sample next, so this waits for its values.
  Status Keep(const Sample& sample) {
    FOREBAY_TRY(sampler_->table().contents()->queue().Synchronize());
    FOREBAY_TRY(sample.filled->Wait());
    // The trainer may write to a ring. Without memory for a copy, the sample still goes out.
    const StatusOr<Batch> copy = sample.batch.CopyOnHost({});
    if (!copy.ok()) return OkStatus();
    MemoryBudget& budget = catalog().budget();
    MemoryBudget::LoanPtr loan = budget.Count(copy->bytes());
    loan->Park().IgnoreError();
    catalog().dedup_cache().KeepSample(
        request()->id(), KeepingAlive(*copy, std::move(loan)),
        std::min(RequestDedupCache::kMaxSampleBytes, budget.room() / 4));
    return OkStatus();
  }

  // It goes in the message if there is no ring, even to a client that insists on one.
  static bool SendCopy(const Batch& sample, ResponseBuffer& response_buffer, v1::Batch& response) {
    if (!response_buffer.SendCopy(sample, response).ok()) {
      response_buffer.Send({sample}, [&]() -> v1::Batch& { return response; });
    }
    return true;
  }

  bool MayTimeOut() const override { return !sampler_->indexing(); }
  Status Timeout() override {
    if (!request()->outline()) return sampler_->Timeout();
    return sampler_->table().Named(absl::DeadlineExceededError(
        "timed out waiting for its first write, which fixes its columns"));
  }

  std::unique_ptr<Sampler> sampler_;
};

class StreamSamplesHandler final : public Handler {
 public:
  StreamSamplesHandler(Call& call, Catalog& catalog)
      : call_(call),
        catalog_(catalog),
        task_(call.domain().scheduler(), [this] { Check(Pump()); }) {}

  ~StreamSamplesHandler() override {
    if (window_ && (refundable_ || sampler_->next_hold())) TakeBackUnused();
  }

  void OnRequest(std::shared_ptr<const Message> message) override {
    const auto& request = static_cast<const v1::StreamSamplesRequest&>(*message);
    if (sampler_ == nullptr) Check(Open(request));
    if (call_.finished()) return;
    window_->Report(request.consumed(), request.waited());
    for (; consumed_ < request.consumed() && !drawn_keys_.empty(); ++consumed_)
      drawn_keys_.pop_front();
    if (request.last()) return call_.Finish(OkStatus());
    Check(sampler_->table().Named(Discard(request.discards())));
    if (!call_.finished()) Check(sampler_->table().Named(AddBetas(request)));
    task_.RunSoon();
  }

  void OnSent() override { task_.RunSoon(); }

 private:
  Status Open(const v1::StreamSamplesRequest& request) {
    FOREBAY_ASSIGN(sampler_, OpenSampler(catalog_, request.sample()));
    Table& table = sampler_->table();
    std::optional<int64_t> depth;
    if (request.has_prefetch()) {
      FOREBAY_TRY(table.Named(InRange("prefetch", request.prefetch(), 1, kMaxPrefetch)));
      depth = request.prefetch();
    } else if (loses_unused()) {
      return table.Named(
          Invalid("it has max_times_sampled, so frames that are prefetched and never used are "
                  "lost; give hold_seconds or prefetch, or ask for one sample at a time"));
    } else if (sampler_->next_hold() || UsesPriorities(table.kinds().sampler) ||
               sampler_->query().episodes) {
      // A batch drawn early misses updates, and an episode's size is not known beforehand.
      depth = PrefetchWindow::kLeastDepth;
    }
    window_.emplace(table, call_.domain().scheduler(), depth);
    can_discard_ = request.can_discard();
    sharing_ = request.sample().sharing();
    deleted_feeders_ = request.sample().has_end_as_stream_since()
                           ? request.sample().end_as_stream_since()
                           : table.feeders().deleted();
    has_betas_ = !request.betas().empty();
    task_.Listen(table.changed());
    return OkStatus();
  }

  Status AddBetas(const v1::StreamSamplesRequest& request) {
    if (request.betas().empty()) return OkStatus();
    if (!has_betas_) return Invalid("betas came, but the stream's first message had none");
    FOREBAY_TRY(InRange("the number of unused betas", betas_.size() + request.betas_size(), 0,
                        2 * kMaxPrefetch));
    for (const double beta : request.betas()) FOREBAY_TRY(CheckBeta(betas_.emplace_back(beta)));
    return OkStatus();
  }

  bool loses_unused() const {
    return sampler_->table().options().has_max_times_sampled() && !sampler_->next_hold();
  }

  void TakeBackUnused() {
    const int64_t frames = window_->Forget();
    if (const std::optional<Holds::Id>& hold = sampler_->next_hold()) {
      sampler_->table().holds().ReturnAllOf(hold->first);
    } else if (frames > 0) {
      sampler_->table().Refund(frames);
      if (in_passes() && !sampler_->query().starts()) RejoinPass();
    }
    drawn_keys_.clear();
  }

  // With max_times_sampled, returning a hold does what RejoinPass does.
  bool in_passes() const {
    const Table& table = sampler_->table();
    return table.kinds().sampler == SelectorKind::kWithoutReplacement &&
           !table.options().has_max_times_sampled();
  }

  void NoteKeys(const Sample& sample) {
    drawn_keys_.emplace_back(sample.keys.get(), sample.keys.get() + sampler_->query().batch_size);
  }

  // The unused batches' frames join the pass under way, as new frames do.
  void RejoinPass() {
    Contents& contents = *sampler_->table().contents();
    for (const std::vector<int64_t>& keys : drawn_keys_) {
      for (const int64_t key : keys) {
        const Slot slot = contents.keys().Find(key);
        if (slot == kNoSlot) continue;
        contents.sampler().Remove({&slot, 1});
        contents.sampler().Insert({&slot, 1});
      }
    }
  }

  // For slices and episodes, where a key does not show whether its frame still starts one.
  Status RestartPass(int64_t length) {
    FOREBAY_ASSIGN(SliceIndex* const starts,
                   sampler_->table().contents()->slice_indexes().For(length));
    if (starts->complete()) *starts->selector().unpicked() = 0;
    return OkStatus();
  }

  Status Discard(int64_t discards) {
    if (discards <= discards_) return OkStatus();
    if (loses_unused()) {
      return Invalid("it has max_times_sampled, so discarding batches needs hold_seconds");
    }
    discards_ = discards;
    said_stale_ = false;
    betas_.clear();
    const bool drawn = !window_->empty();
    TakeBackUnused();
    const std::optional<int64_t> length = sampler_->query().starts();
    return drawn && in_passes() && length ? RestartPass(*length) : OkStatus();
  }

  std::unique_ptr<v1::StreamSamplesResponse> NewResponse() const {
    auto response = std::make_unique<v1::StreamSamplesResponse>();
    response->set_prefetch(window_->depth());
    response->set_since(deleted_feeders_);
    response->set_discards(discards_);
    return response;
  }

  Status Pump() {
    if (call_.finished()) return OkStatus();
    // Nothing is drawn anew until the trainer asks, or a table that turns over quickly would keep
    // the daemon drawing for a trainer that is busy.
    if (can_discard_ && !said_stale_ && call_.CanSend() && window_->stale()) {
      said_stale_ = true;
      std::unique_ptr<v1::StreamSamplesResponse> notice = NewResponse();
      notice->set_stale(true);
      call_.Send(std::move(notice));
    }
    if (said_stale_ || call_.unsent() >= most_unsent_ || (has_betas_ && betas_.empty()) ||
        window_->full()) {
      sampler_->StopWaiting();
      return OkStatus();
    }
    FOREBAY_ASSIGN(const bool admitted, sampler_->Admitted(/*prefetching=*/!window_->empty()));
    if (admitted) return SendBatches();
    window_->NoteHeldBack();
    if (sampler_->Exhausted(deleted_feeders_) && (window_->empty() || !can_discard_))
      End(OkStatus());
    return OkStatus();
  }

  PrefetchBounds::Path Path() const {
    if (sharing_.lease().empty()) return PrefetchBounds::Path::kMessage;
    const Device device = sampler_->table().contents()->storage().device();
    return device.is_cuda() && sharing_.gpu() == device.Uuid() ? PrefetchBounds::Path::kGpuRing
                                                               : PrefetchBounds::Path::kHostRing;
  }

  Status SendBatches() {
    const Query& query = sampler_->query();
    const PrefetchBounds bounds =
        PrefetchBounds::For(sampler_->batch_bytes(), query.batch_size * query.length(), Path());
    const int64_t fit = bounds.batches_in_message;
    const int64_t wanted = std::min(fit, window_->Open(bounds));
    std::vector<double> betas(wanted, sampler_->query().beta);
    if (has_betas_)
      betas.assign(betas_.begin(), betas_.begin() + std::min(wanted, std::ssize(betas_)));
    // A block stays whole until its last batch is used, so it may reach beyond the depth.
    ZeroCopyWriter zero_copy;
    const int64_t depth = window_->MaxDepth(bounds);
    ResponseBuffer response_buffer(catalog_.leases(), sharing_, zero_copy,
                                   call_.domain().scheduler().now(), depth + std::min(fit, depth));
    std::unique_ptr<v1::StreamSamplesResponse> response = NewResponse();
    if (const std::optional<Holds::Id>& hold = sampler_->next_hold()) {
      response->mutable_hold()->set_sender(hold->first);
      response->mutable_hold()->set_number(hold->second);
    }
    // One gather for all of them: on a GPU, each launch can cost the trainer a time slice.
    FOREBAY_ASSIGN(std::vector<Sample> samples, sampler_->Draw(betas, &response_buffer));
    if (samples.empty()) {
      window_->NoteHeldBack();
      return OkStatus();
    }
    const CompletionPtr filled = samples[0].filled;
    for (const Sample& sample : samples) {
      window_->Add(sample.frames);
      if (in_passes() && !sampler_->query().starts()) NoteKeys(sample);
      if (has_betas_) betas_.pop_front();
    }
    response_buffer.Send(TakeBatches(std::move(samples)),
                         [&]() -> v1::Batch& { return *response->add_batches(); });
    call_.Send({std::move(response), std::move(zero_copy), filled});
    // The next large batch is gathered while this one is sent. Small ones share a message instead.
    most_unsent_ = fit == 1 ? 2 : 1;
    if (most_unsent_ > 1) task_.RunSoon();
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
  std::unique_ptr<Sampler> sampler_;
  v1::Sharing sharing_;
  // Set once the stream is open.
  std::optional<PrefetchWindow> window_;
  bool can_discard_ = false;
  int64_t discards_ = 0;
  bool said_stale_ = false;
  // When the stream began.
  int64_t deleted_feeders_ = 0;
  bool has_betas_ = false;
  std::deque<double> betas_;
  // Of each unused batch, if its frames can rejoin a pass, and how many batches came before them.
  std::deque<std::vector<int64_t>> drawn_keys_;
  int64_t consumed_ = 0;
  bool refundable_ = true;
  int most_unsent_ = 1;
  Task task_;
};

}  // namespace

void AddSampleHandlers(Catalog& catalog, Handlers& handlers) {
  handlers["Sample"] = MethodOf<SampleHandler>(catalog, RouteByName<v1::SampleRequest>(catalog));
  handlers["ConfirmSample"] = Once<v1::ConfirmSampleRequest, v1::ConfirmSampleResponse>(
      RouteByName<v1::ConfirmSampleRequest>(catalog), catalog.dedup_cache(),
      [&catalog](const auto& request, auto& response) -> Status {
        FOREBAY_ASSIGN(const auto table, catalog.FindTable(request.table()));
        const Holds::Id id = {request.hold().sender(), request.hold().number()};
        // A table that keeps its frames holds nothing, and has nothing to take back.
        response.set_held(
            !table->options().has_max_times_sampled() ||
            (request.give_back() ? table->holds().Return(id) : table->holds().Confirm(id)));
        return OkStatus();
      });
  handlers["StreamSamples"] =
      MethodOf<StreamSamplesHandler>(catalog, [&catalog](const Message& first) {
        return catalog.DomainOfTable(
            static_cast<const v1::StreamSamplesRequest&>(first).sample().table());
      });
}

}  // namespace forebay::server
