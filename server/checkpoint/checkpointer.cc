#include "server/checkpoint/checkpointer.h"

#include "core/util/log.h"
#include "core/util/text.h"

namespace forebay::server {

StatusOr<std::unique_ptr<Checkpointer>> Checkpointer::Open(const v1::ServerOptions& options,
                                                           Catalog& catalog) {
  FOREBAY_ASSIGN(std::unique_ptr<StateDir> folder, StateDir::Lock(options.state_dir()));
  std::unique_ptr<Checkpointer> made(new Checkpointer(options, catalog, std::move(folder)));
  v1::CheckpointStatus status;
  FOREBAY_TRY(made->folder_->Restore(options, catalog, status));
  if (made->folder_->lost_nothing()) made->saved_fingerprint_ = catalog.Fingerprint();
  MutexLock lock(made->mutex_);
  made->status_ = std::move(status);
  return made;
}

void Checkpointer::StartThread() {
  thread_ = std::thread([this] { Run(); });
}

void Checkpointer::StopThread() {
  {
    MutexLock lock(mutex_);
    stopping_ = true;
    mutex_.Notify();
  }
  if (thread_.joinable()) thread_.join();
}

bool Checkpointer::Stopping() {
  MutexLock lock(mutex_);
  return stopping_;
}

Status Checkpointer::WriteLast() {
  return Within("the last checkpoint failed, so what no earlier one has is lost",
                Write(/*last=*/true));
}

int64_t Checkpointer::Request() {
  MutexLock lock(mutex_);
  requested_ = true;
  mutex_.Notify();
  return attempts_begun_ + 1;
}

std::optional<StatusOr<v1::CheckpointInfo>> Checkpointer::Outcome(int64_t ticket) const {
  if (attempts_ended_ < ticket) return std::nullopt;
  if (!last_failure_.ok()) return Within("the checkpoint failed", last_failure_);
  return status().last();
}

v1::CheckpointStatus Checkpointer::status() const {
  MutexLock lock(mutex_);
  return status_;
}

void Checkpointer::Run() {
  for (;;) {
    const Time due = interval_ > 0 ? Clock::now() + FromSeconds(interval_) : kNever;
    bool wanted = false;
    {
      MutexLock lock(mutex_);
      while (!requested_ && !stopping_ && mutex_.Wait(due)) {
      }
      if (stopping_) return;
      wanted = requested_;
    }
    if (!wanted && catalog_.Fingerprint() == saved_fingerprint_) continue;
    const Status written = Write(/*last=*/false);
    if (!written.ok() && !absl::IsCancelled(written))
      LogWarning("a checkpoint failed: " + MessageOf(written));
  }
}

Status Checkpointer::Write(bool last) {
  catalog_.domain()->Run([&] {
    ++attempts_begun_;
    MutexLock lock(mutex_);
    status_.set_in_progress(true);
    requested_ = false;
  });
  std::string fingerprint = catalog_.Fingerprint();
  const double now =
      std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
  Duration longest_turn = {};
  const auto timed = [&](Duration turn) { longest_turn = std::max(longest_turn, turn); };
  const SaveOptions options = {timed, buffer_bytes_, now, [&] { return !last && Stopping(); },
                               [](Duration time) { std::this_thread::sleep_for(time); }};
  const StatusOr<v1::CheckpointInfo> info = folder_->Save(catalog_, options, last);
  // Those who wait for it are about to hear that the daemon is stopping.
  if (absl::IsCancelled(info.status())) return info.status();
  if (info.ok()) {
    saved_fingerprint_ = std::move(fingerprint);
    LogInfo(
        fmt::format("saved {}: {} in {:.2f} s, holding calls up for at most {:.1f} ms at a time",
                    info->path(), FormatBytes(static_cast<double>(info->bytes())), info->seconds(),
                    1000 * ToSeconds(longest_turn)));
  }
  catalog_.domain()->Run([&] {
    ++attempts_ended_;
    last_failure_ = info.status();
    MutexLock lock(mutex_);
    status_.set_in_progress(false);
    status_.set_error(Printable(MessageOf(last_failure_)));
    if (info.ok()) *status_.mutable_last() = *info;
    info.ok() ? status_.set_written(status_.written() + 1)
              : status_.set_failed(status_.failed() + 1);
    changed_.Notify();
  });
  return info.status();
}

}  // namespace forebay::server
