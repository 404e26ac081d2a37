#include "client/warning_watcher.h"

#include <cmath>

#include "absl/cleanup/cleanup.h"
#include "core/net/outage.h"

namespace forebay {

WarningWatcher::WarningWatcher(std::shared_ptr<Channel> channel, v1::WatchWarningsRequest request,
                               std::function<void(const v1::Warning&)> on_warning)
    : channel_(std::move(channel)),
      request_(std::move(request)),
      on_warning_(std::move(on_warning)),
      thread_([this] { Run(); }) {}

WarningWatcher::~WarningWatcher() {
  {
    MutexLock lock(mutex_);
    stopping_ = true;
    if (stream_ != nullptr) stream_->Wake();
  }
  thread_.join();
}

bool WarningWatcher::Stopping() {
  MutexLock lock(mutex_);
  return stopping_;
}

// If the daemon has gone, the trainer's own calls say so. This never gives up on it, since they
// work again whenever it comes back.
void WarningWatcher::Run() {
  Outage outage(*channel_, channel_->reconnect_timeout() > 0 ? HUGE_VAL : 0);
  Status ended = Watch();
  while (!ended.ok() &&
         outage.Outlast(ended, {.interrupted = [this] { return Stopping(); }}).ok()) {
    ended = Watch();
  }
}

Status WarningWatcher::Watch() {
  FOREBAY_ASSIGN(const std::unique_ptr<ClientStream> stream, channel_->Open("WatchWarnings"));
  const auto show = [this](ClientStream* shown) {
    MutexLock lock(mutex_);
    stream_ = shown;
  };
  show(stream.get());
  const absl::Cleanup hide = [&] { show(nullptr); };
  bool asked = false;
  for (v1::Warning warning; !Stopping();) {
    if (stream->CanWrite())
      std::exchange(asked, true) ? stream->CloseWrites() : stream->Write(request_);
    const ClientStream::Event event = stream->Poll(warning, kNever);
    if (event == ClientStream::Event::kEnded) return stream->status();
    if (event != ClientStream::Event::kMessage) continue;
    request_.set_first(warning.number() + 1);
    on_warning_(warning);
  }
  return OkStatus();
}

}  // namespace forebay
