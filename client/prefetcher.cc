#include "client/prefetcher.h"

#include "client/calls.h"
#include "core/device/cuda.h"
#include "core/log.h"
#include "core/text.h"

namespace forebay {

Prefetcher::Prefetcher(std::shared_ptr<Channel> channel, std::shared_ptr<Receiver> receiver,
                       std::shared_ptr<ClientLease> lease, std::unique_ptr<ClientStream> stream,
                       v1::StreamSamplesRequest opening, Device device, bool consumes)
    : channel_(std::move(channel)),
      receiver_(std::move(receiver)),
      opening_(std::move(opening)),
      device_(device),
      consumes_(consumes),
      lease_(std::move(lease)),
      stream_(std::move(stream)),
      betas_(opening_.betas().begin(), opening_.betas().end()),
      thread_([this] { End(Run()); }) {}

Prefetcher::~Prefetcher() {
  Close();
  thread_.join();
}

void Prefetcher::Close() {
  MutexLock lock(mutex_);
  close_by_ = std::min(close_by_, Clock::now() + std::chrono::seconds(1));
  stream_->Wake();
  mutex_.Notify();
  while (!ended_) mutex_.Wait();
  ready_.clear();
}

void Prefetcher::AddBeta(double beta) {
  MutexLock lock(mutex_);
  betas_.push_back(beta);
}

StatusOr<std::optional<Batch>> Prefetcher::Next(const Wait& wait) {
  const Time deadline = DeadlineAfter(Clock::now(), wait.timeout);
  do {
    {
      MutexLock lock(mutex_);
      const Time check = wait.NextCheck(deadline);
      while (ready_.empty() && !ended_ && mutex_.Wait(check)) {
      }
      if (close_by_ != kNever) return std::optional<Batch>();
      if (!ready_.empty()) return Pop();
      if (ended_)
        return ended_->ok() ? StatusOr<std::optional<Batch>>(std::optional<Batch>()) : *ended_;
    }
    if (wait.interrupted && wait.interrupted()) return absl::CancelledError("interrupted");
  } while (Clock::now() < deadline);
  return ExplainTimeout();
}

std::optional<Batch> Prefetcher::Pop() {
  Batch batch = std::move(ready_.front());
  ready_.pop_front();
  if (++consumed_ - reported_ == report_every_) stream_->Wake();
  if (draining_ && ready_.empty()) mutex_.Notify();
  return batch;
}

Status Prefetcher::ExplainTimeout() {
  v1::SampleRequest probe = opening_.sample();
  probe.set_probe(true);
  FOREBAY_TRY(Ask<v1::Batch>(*channel_, "Sample", probe, {0}).status());
  return Error(StatusCode::kDeadlineExceeded, "table {}: timed out waiting for a batch to arrive",
               Quote(probe.table()));
}

Status Prefetcher::Run() {
  if (device_.is_cuda()) FOREBAY_TRY(cuda::DedicateThreadTo(device_.index()));
  const Wait until_closed = {.interrupted = [this] {
    MutexLock lock(mutex_);
    return close_by_ != kNever;
  }};
  StatusOr<ClientStream*> stream;
  {
    MutexLock lock(mutex_);
    stream = stream_.get();
  }
  for (Outage outage(*channel_);; stream = Reopen(until_closed)) {
    Status ended = stream.ok() ? Pump(**stream, until_closed) : stream.status();
    if (!absl::IsUnavailable(ended) || channel_->reconnect_timeout() == 0) return ended;
    if (consumes_ && stream.ok()) {
      LogWarning(
          fmt::format("table {}: the connection was lost, and with it the frames of any "
                      "prefetched batch that was on its way",
                      Quote(opening_.sample().table())));
    }
    lease_.reset();
    Drain();
    FOREBAY_TRY(outage.Outlast(ended, until_closed));
  }
}

void Prefetcher::Drain() {
  MutexLock lock(mutex_);
  draining_ = true;
  while (!ready_.empty() && close_by_ == kNever) mutex_.Wait();
  draining_ = false;
}

StatusOr<ClientStream*> Prefetcher::Reopen(const Wait& until_closed) {
  FOREBAY_ASSIGN(lease_, receiver_->NewLease(until_closed));
  FOREBAY_ASSIGN(std::unique_ptr<ClientStream> stream, channel_->Open("StreamSamples"));
  opened_ = false;
  MutexLock lock(mutex_);
  consumed_ = reported_ = betas_sent_ = 0;
  stream_.swap(stream);
  return stream_.get();
}

Status Prefetcher::Pump(ClientStream& stream, const Wait& until_closed) {
  Landing landing;
  stream.LandIn(landing);
  for (v1::StreamSamplesResponse response;;) {
    const Time close_by = Report(stream);
    if (Clock::now() >= close_by) return OkStatus();
    const ClientStream::Event event = stream.Poll(response, close_by);
    if (event == ClientStream::Event::kEnded) return stream.status();
    if (event != ClientStream::Event::kMessage || close_by != kNever) continue;
    since_ = response.since();
    for (const v1::Batch& message : response.batches()) {
      StatusOr<std::vector<Batch>> batches =
          receiver_->Unpack(message, lease_.get(), {device_}, until_closed, landing);
      // The daemon has yet to hear of the close.
      if (absl::IsCancelled(batches.status())) break;
      FOREBAY_TRY(batches.status());
      MutexLock lock(mutex_);
      report_every_ = std::max<int64_t>(1, response.prefetch() / 2);
      for (Batch& batch : *batches) ready_.push_back(std::move(batch));
      const int64_t used = std::min(betas_sent_, std::ssize(*batches));
      betas_.erase(betas_.begin(), betas_.begin() + used);
      betas_sent_ -= used;
      mutex_.Notify();
    }
  }
}

Time Prefetcher::Report(ClientStream& stream) {
  v1::StreamSamplesRequest request;
  Time close_by;
  {
    MutexLock lock(mutex_);
    close_by = close_by_;
    const bool due = close_by != kNever || !opened_ || consumed_ - reported_ >= report_every_;
    if (!due || said_last_ || !stream.CanWrite()) return close_by;
    if (!std::exchange(opened_, true)) {
      request = opening_;
      v1::SampleRequest& sample = *request.mutable_sample();
      if (lease_ != nullptr) *sample.mutable_sharing() = receiver_->SharingFor(*lease_, device_);
      if (since_) sample.set_end_as_stream_since(*since_);
    }
    request.mutable_betas()->Assign(betas_.begin() + betas_sent_, betas_.end());
    betas_sent_ = std::ssize(betas_);
    request.set_consumed(reported_ = consumed_);
    request.set_last(said_last_ = close_by != kNever);
  }
  stream.Write(request);
  return close_by;
}

void Prefetcher::End(const Status& status) {
  lease_.reset();
  MutexLock lock(mutex_);
  ended_ = status;
  mutex_.Notify();
}

}  // namespace forebay
