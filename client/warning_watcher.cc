#include "client/warning_watcher.h"

namespace forebay {

WarningWatcher::WarningWatcher(std::unique_ptr<ClientStream> stream,
                               v1::WatchWarningsRequest request,
                               std::function<void(const v1::Warning&)> on_warning)
    : stream_(std::move(stream)),
      request_(std::move(request)),
      on_warning_(std::move(on_warning)),
      thread_([this] { Run(); }) {}

WarningWatcher::~WarningWatcher() {
  stopping_ = true;
  stream_->Wake();
  thread_.join();
}

void WarningWatcher::Run() {
  bool asked = false;
  for (v1::Warning warning; !stopping_;) {
    if (stream_->CanWrite())
      std::exchange(asked, true) ? stream_->CloseWrites() : stream_->Write(request_);
    const ClientStream::Event event = stream_->Poll(warning, kNever);
    // If the daemon has gone, the trainer's own calls say so.
    if (event == ClientStream::Event::kEnded) return;
    if (event == ClientStream::Event::kMessage) on_warning_(warning);
  }
}

}  // namespace forebay
