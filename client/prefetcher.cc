#include "client/prefetcher.h"

#include "client/calls.h"
#include "core/device/cuda.h"
#include "core/text.h"

namespace forebay {

Prefetcher::Prefetcher(std::shared_ptr<Channel> channel, std::shared_ptr<Receiver> receiver,
                       std::shared_ptr<ClientLease> lease, std::unique_ptr<ClientStream> stream,
                       v1::StreamSamplesRequest opening, Device device)
    : channel_(std::move(channel)),
      receiver_(std::move(receiver)),
      stream_(std::move(stream)),
      opening_(std::move(opening)),
      device_(device),
      lease_(std::move(lease)),
      thread_([this] { End(Run()); }) {}

Prefetcher::~Prefetcher() {
  Close();
  thread_.join();
}

void Prefetcher::Close() {
  MutexLock lock(mutex_);
  close_by_ = std::min(close_by_, Clock::now() + std::chrono::seconds(1));
  stream_->Wake();
  while (!ended_) mutex_.Wait();
  ready_.clear();
}

void Prefetcher::AddBeta(double beta) {
  MutexLock lock(mutex_);
  unsent_betas_.push_back(beta);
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
  for (v1::StreamSamplesResponse response;;) {
    const Time close_by = Report();
    if (Clock::now() >= close_by) return OkStatus();
    const ClientStream::Event event = stream_->Poll(response, close_by);
    if (event == ClientStream::Event::kEnded) return stream_->status();
    if (event != ClientStream::Event::kMessage || close_by != kNever) continue;
    for (const v1::Batch& message : response.batches()) {
      StatusOr<std::vector<Batch>> batches =
          receiver_->Unpack(message, lease_.get(), {device_}, until_closed);
      // The daemon has yet to hear of the close.
      if (absl::IsCancelled(batches.status())) break;
      FOREBAY_TRY(batches.status());
      MutexLock lock(mutex_);
      report_every_ = std::max<int64_t>(1, response.prefetch() / 2);
      for (Batch& batch : *batches) ready_.push_back(std::move(batch));
      mutex_.Notify();
    }
  }
}

Time Prefetcher::Report() {
  v1::StreamSamplesRequest request;
  Time close_by;
  {
    MutexLock lock(mutex_);
    close_by = close_by_;
    const bool due = close_by != kNever || !opened_ || consumed_ - reported_ >= report_every_;
    if (!due || said_last_ || !stream_->CanWrite()) return close_by;
    if (!std::exchange(opened_, true)) request = opening_;
    request.mutable_betas()->Add(unsent_betas_.begin(), unsent_betas_.end());
    unsent_betas_.clear();
    request.set_consumed(reported_ = consumed_);
    request.set_last(said_last_ = close_by != kNever);
  }
  stream_->Write(request);
  return close_by;
}

void Prefetcher::End(const Status& status) {
  lease_.reset();
  MutexLock lock(mutex_);
  ended_ = status;
  mutex_.Notify();
}

}  // namespace forebay
