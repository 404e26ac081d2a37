#include "client/samples.h"

#include <deque>
#include <thread>

#include "client/calls.h"
#include "core/mutex.h"
#include "core/text.h"

namespace forebay {

// A thread that receives and casts batches, and tells the daemon how many have been used.
class SampleStream::Prefetcher {
 public:
  Prefetcher(std::shared_ptr<Channel> channel, std::unique_ptr<ClientStream> stream,
             v1::StreamSamplesRequest opening, Device device)
      : channel_(std::move(channel)),
        stream_(std::move(stream)),
        opening_(std::move(opening)),
        device_(device),
        thread_([this] { End(Run()); }) {}

  ~Prefetcher() {
    Close();
    thread_.join();
  }

  void Close() {
    MutexLock lock(mutex_);
    close_by_ = std::min(close_by_, Clock::now() + std::chrono::seconds(1));
    stream_->Wake();
    while (!ended_) mutex_.Wait();
    ready_.clear();
  }

  StatusOr<std::optional<Batch>> Next(const Wait& wait) {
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

 private:
  std::optional<Batch> Pop() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    Batch batch = std::move(ready_.front());
    ready_.pop_front();
    if (++consumed_ - reported_ == report_every_) stream_->Wake();
    return batch;
  }

  Status ExplainTimeout() {
    FOREBAY_ASSIGN(const v1::TableStatus table,
                   AskForTable(*channel_, opening_.sample().table(), {0}));
    std::string cause = "waiting for a batch to arrive";
    if (table.size() < table.options().min_size()) {
      cause = fmt::format("waiting for min_size: it holds {} of {} frames", table.size(),
                          table.options().min_size());
    } else if (table.has_samples_per_insert() && table.waiting_samplers() > 0) {
      cause = "on samples_per_insert: sampling is ahead of writing";
    }
    return Error(StatusCode::kDeadlineExceeded, "table {}: timed out {}", Quote(table.name()),
                 cause);
  }

  Status Run() {
    for (v1::StreamSamplesResponse response;;) {
      const Time close_by = Report();
      if (Clock::now() >= close_by) return OkStatus();
      const ClientStream::Event event = stream_->Poll(response, close_by);
      if (event == ClientStream::Event::kEnded) return stream_->status();
      if (event != ClientStream::Event::kMessage || close_by != kNever) continue;
      for (const v1::Batch& message : response.batches()) {
        FOREBAY_ASSIGN(Batch batch, UnpackBatch(message, device_));
        MutexLock lock(mutex_);
        report_every_ = std::max<int64_t>(1, response.prefetch() / 2);
        ready_.push_back(std::move(batch));
        mutex_.Notify();
      }
    }
  }

  // Writes what is due. Returns when to stop waiting for the daemon to confirm the close.
  Time Report() {
    v1::StreamSamplesRequest request;
    Time close_by;
    {
      MutexLock lock(mutex_);
      close_by = close_by_;
      const bool due = close_by != kNever || !opened_ || consumed_ - reported_ >= report_every_;
      if (!due || said_last_ || !stream_->CanWrite()) return close_by;
      if (!std::exchange(opened_, true)) request = opening_;
      request.set_consumed(reported_ = consumed_);
      request.set_last(said_last_ = close_by != kNever);
    }
    stream_->Write(request);
    return close_by;
  }

  void End(const Status& status) {
    MutexLock lock(mutex_);
    ended_ = status;
    mutex_.Notify();
  }

  const std::shared_ptr<Channel> channel_;
  const std::unique_ptr<ClientStream> stream_;
  const v1::StreamSamplesRequest opening_;
  const Device device_;
  // Only the thread uses these two.
  bool opened_ = false;
  bool said_last_ = false;

  Mutex mutex_;
  std::deque<Batch> ready_ ABSL_GUARDED_BY(mutex_);
  int64_t consumed_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t reported_ ABSL_GUARDED_BY(mutex_) = 0;
  // Half the prefetch depth: few messages, and the daemon refills while the other half is used.
  int64_t report_every_ ABSL_GUARDED_BY(mutex_) = 1;
  Time close_by_ ABSL_GUARDED_BY(mutex_) = kNever;
  std::optional<Status> ended_ ABSL_GUARDED_BY(mutex_);
  std::thread thread_;
};

StatusOr<SampleStream> SampleStream::Open(std::shared_ptr<Channel> channel, std::string table,
                                          int64_t batch_size, std::optional<int64_t> prefetch,
                                          Device device) {
  v1::StreamSamplesRequest opening;
  opening.mutable_sample()->set_table(std::move(table));
  opening.mutable_sample()->set_batch_size(batch_size);
  if (prefetch) opening.set_prefetch(*prefetch);
  FOREBAY_ASSIGN(std::unique_ptr<ClientStream> stream, channel->Open("StreamSamples"));
  SampleStream samples;
  samples.prefetcher_ =
      MakeForkSafe<Prefetcher>(std::move(channel), std::move(stream), std::move(opening), device);
  return samples;
}

StatusOr<std::optional<Batch>> SampleStream::Next(const Wait& wait) {
  FOREBAY_TRY(CheckNotForked());
  return prefetcher_->Next(wait);
}

void SampleStream::Close() {
  if (CheckNotForked().ok()) prefetcher_->Close();
}

}  // namespace forebay
