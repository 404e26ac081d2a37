#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "client/update_sender.h"
#include "client/write_queue.h"
#include "core/util/log.h"

namespace forebay {

// One kind of background sender, of all of a client's handles. Thread-safe. Not for users.
template <typename Sender>
class SenderList {
 public:
  void Add(const std::string& table, const std::shared_ptr<Sender>& sender) {
    MutexLock lock(mutex_);
    std::erase_if(senders_, [](const auto& entry) { return entry.second.expired(); });
    senders_.emplace_back(table, sender);
  }

  // Calls the method of each that still exists, or only of those for `table`, and returns the first
  // error, which may be `status` from an earlier list. It logs the others.
  Status ForEach(Status (Sender::*method)(const Wait&), const Wait& wait,
                 std::string_view table = {}, Status status = OkStatus()) {
    FOREBAY_TRY(CheckNotForked());
    std::vector<std::weak_ptr<Sender>> senders;
    {
      MutexLock lock(mutex_);
      for (const auto& [its_table, sender] : senders_) {
        if (table.empty() || its_table == table) senders.push_back(sender);
      }
    }
    // After an interruption the others must hear of it too, and wait no longer.
    const Wait interrupted_wait = {.interrupted = [] { return true; }};
    for (const std::weak_ptr<Sender>& weak : senders) {
      const std::shared_ptr<Sender> sender = weak.lock();
      if (sender == nullptr) continue;
      Status outcome = (*sender.*method)(absl::IsCancelled(status) ? interrupted_wait : wait);
      if (status.ok() || absl::IsCancelled(outcome)) std::swap(status, outcome);
      if (!outcome.ok() && !absl::IsCancelled(outcome)) LogWarning(MessageOf(outcome));
    }
    return status;
  }

 private:
  Mutex mutex_;
  std::vector<std::pair<std::string, std::weak_ptr<Sender>>> senders_ ABSL_GUARDED_BY(mutex_);
};

struct Senders {
  SenderList<WriteQueue> writes;
  SenderList<UpdateSender> updates;
};

}  // namespace forebay
