#include <atomic>

#include "cli/commands.h"
#include "cli/stop_signals.h"
#include "cli/top/screen.h"
#include "cli/top/view.h"
#include "client/client.h"
#include "core/util/text.h"

namespace forebay::cli {
namespace {

// How soon a signal or a new size of the window is noticed.
constexpr Duration kGlance = std::chrono::milliseconds(100);

// Follows whichever daemon is at the address, through its restarts.
class Monitor {
 public:
  Monitor(const TopFlags& flags, std::function<bool()> interrupted)
      : flags_(flags), interrupted_(std::move(interrupted)) {}

  const Status& Refresh() {
    outcome_ = Ask();
    if (!outcome_.ok()) client_.reset();
    return outcome_;
  }

  std::vector<std::string> Page(size_t rows, std::string_view hint) const {
    std::vector<std::string> lines;
    if (outcome_.ok()) {
      lines = view_.Lines(rows - 1);
    } else if (rows > 1) {
      lines = {Printable(MessageOf(outcome_)) + "; trying again"};
    }
    lines.insert(lines.begin(),
                 fmt::format("forebay {} at {}{}", version_, Printable(flags_.server), hint));
    return lines;
  }

 private:
  Status Ask() {
    if (!client_) {
      FOREBAY_ASSIGN(client_, Client::Connect(flags_.server, {.connect_timeout = kStatusTimeout,
                                                              .interrupted = interrupted_,
                                                              .on_warning = [](const auto&) {},
                                                              .connection = flags_.connection}));
    }
    FOREBAY_ASSIGN(v1::ServerStatus status, client_->GetStatus({kStatusTimeout, interrupted_}));
    version_ = Printable(status.version());
    view_.Add(std::move(status), Clock::now());
    return OkStatus();
  }

  const TopFlags& flags_;
  const std::function<bool()> interrupted_;
  std::optional<Client> client_;
  Status outcome_;
  std::string version_;
  TopView view_;
};

}  // namespace

Status ShowTop(const TopFlags& flags) {
  BlockStopSignals();
  std::atomic<bool> stopped = false;
  const StopWatcher watcher([&stopped] { stopped = true; });
  Monitor monitor(flags, [&stopped] { return stopped.load(); });
  // A wrong address or token is said where it stays to be read.
  if (Status first = monitor.Refresh(); !first.ok() && !stopped) return first;

  Screen screen(flags.count.has_value());
  const auto show = [&] {
    return screen.Show(monitor.Page(screen.rows(), screen.is_live() ? "; q quits" : ""));
  };
  // It has no rates yet, so it is not worth keeping.
  if (screen.is_live()) show();
  Status last;
  for (int64_t shown = 0; shown < flags.count.value_or(INT64_MAX); ++shown) {
    const Time next = Clock::now() + FromSeconds(flags.interval);
    while (!stopped && Clock::now() < next) {
      const size_t rows = screen.rows();
      if (screen.AwaitQuit(std::min(next, Clock::now() + kGlance))) return OkStatus();
      if (screen.rows() != rows) show();
    }
    last = monitor.Refresh();
    if (stopped || !show()) return OkStatus();
  }
  return last;
}

}  // namespace forebay::cli
