#include <deque>

#include "core/wire/codec.h"
#include "server/checks.h"
#include "server/replay/sampling/prefetch_window.h"
#include "server/rpc/handlers/sample_handlers.h"

namespace forebay::server {
namespace {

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
    CountForRank();
    if (request.last()) return Finish(OkStatus());
    Check(sampler_->table().Named(Discard(request.discards())));
    CountForRank();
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
    if (request.sample().has_rank()) FOREBAY_TRY(table.Named(JoinRanks(request.sample().rank())));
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

  Status JoinRanks(const v1::Rank& rank) {
    const Query& query = sampler_->query();
    Shape shape = {query.batch_size};
    if (query.slice_len > 0) shape.push_back(query.length());
    FOREBAY_TRY(CheckFitsMessage(query.batch_size * query.length(), /*row_bytes=*/1));
    FOREBAY_ASSIGN(rank_, sampler_->table().ranks().Join(rank, shape));
    return OkStatus();
  }

  void CountForRank() {
    if (rank_ != nullptr) rank_->Count(window_->drawn(), window_->consumed());
  }

  // Tells the client of its group's end, and ends the call once it is there. Returns whether the
  // stream may draw.
  bool KeepInStepWithRanks() {
    const std::optional<Rank::End>& end = rank_->end();
    if (end && std::exchange(told_end_, end->batches) != end->batches) {
      std::unique_ptr<v1::StreamSamplesResponse> notice = NewResponse();
      notice->set_ends_after(end->batches);
      call_.Send(std::move(notice));
    }
    if (end && (can_discard_ ? window_->consumed() : window_->drawn()) >= end->batches) {
      const Status outcome = sampler_->table().Named(end->status);
      can_discard_ ? Finish(outcome) : End(outcome);
      return false;
    }
    sampler_->SetRanks(rank_->world_size(), rank_->owed() > 0);
    // A queue has the frames for one batch of each rank, and not for any that are owed besides.
    const bool in_rounds = sampler_->table().options().has_max_times_sampled();
    return rank_->owed() > 0 || (!end && rank_->all_joined() && !(in_rounds && rank_->any_owed()));
  }

  // No more frames will come.
  Status EndOfFrames() {
    if (rank_ != nullptr && rank_->owed() > 0) {
      return sampler_->table().Named(absl::FailedPreconditionError(
          "the frames that this rank needs to keep up with the others have been removed, or taken "
          "by another sampler"));
    }
    if (rank_ != nullptr) rank_->FinishAfter(window_->drawn());
    End(OkStatus());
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
      if (in_passes()) RejoinPass();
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
    const std::optional<Starts> starts = sampler_->query().starts();
    SliceIndex* const index = starts ? contents.slice_indexes().Find(*starts) : nullptr;
    // An index that was dropped begins a new pass.
    if (starts && index == nullptr) return;
    Selector& selector = starts ? index->selector() : contents.sampler();
    for (const std::vector<int64_t>& keys : drawn_keys_) {
      for (const int64_t key : keys) {
        const Slot slot = contents.keys().Find(key);
        if (slot == kNoSlot || (starts && !index->IsStart(slot))) continue;
        selector.Remove({&slot, 1});
        selector.Insert({&slot, 1});
      }
    }
  }

  Status Discard(int64_t discards) {
    if (discards <= discards_) return OkStatus();
    if (loses_unused()) {
      return Invalid("it has max_times_sampled, so discarding batches needs hold_seconds");
    }
    discards_ = discards;
    said_stale_ = false;
    betas_.clear();
    TakeBackUnused();
    return OkStatus();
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
    if (rank_ != nullptr) FOREBAY_TRY(sampler_->table().closed());
    const bool may_draw = rank_ == nullptr || KeepInStepWithRanks();
    // Nothing is drawn anew until the trainer asks, or a table that turns over quickly would keep
    // the daemon drawing for a trainer that is busy.
    if (can_discard_ && !said_stale_ && call_.CanSend() && window_->stale()) {
      said_stale_ = true;
      std::unique_ptr<v1::StreamSamplesResponse> notice = NewResponse();
      notice->set_stale(true);
      call_.Send(std::move(notice));
    }
    if (!may_draw || said_stale_ || call_.unsent() >= most_unsent_ ||
        (has_betas_ && betas_.empty()) || window_->full()) {
      sampler_->StopWaiting();
      return OkStatus();
    }
    FOREBAY_ASSIGN(const bool admitted, sampler_->Admitted(/*prefetching=*/!window_->empty()));
    if (admitted) return SendBatches();
    window_->NoteHeldBack();
    if (sampler_->Exhausted(deleted_feeders_) && (window_->empty() || !can_discard_))
      return EndOfFrames();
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
    const int64_t wanted = std::min({fit, window_->Open(bounds), query.owed ? rank_->owed() : fit});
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
      if (in_passes()) NoteKeys(sample);
      if (has_betas_) betas_.pop_front();
    }
    CountForRank();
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
    if (rank_ != nullptr && window_) rank_->Count(window_->drawn(), window_->drawn());
    Finish(status);
  }

  // The rank is free by the time that the client hears of the end.
  void Finish(const Status& status) {
    rank_.reset();
    call_.Finish(status);
  }

  Call& call_;
  Catalog& catalog_;
  std::unique_ptr<Sampler> sampler_;
  // Null unless the stream is one of a trainer's ranks. The sampler keeps its table alive.
  std::unique_ptr<Rank> rank_;
  std::optional<int64_t> told_end_;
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

Method StreamSamplesMethod(Catalog& catalog) {
  return MethodOf<StreamSamplesHandler>(catalog, [&catalog](const Message& first) {
    return catalog.DomainOfTable(
        static_cast<const v1::StreamSamplesRequest&>(first).sample().table());
  });
}

}  // namespace forebay::server
