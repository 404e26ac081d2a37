#include "cli/top/view.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "core/util/text.h"

namespace forebay::cli {
namespace {

using Figure = std::optional<double>;
using Text = std::vector<std::string>;

constexpr size_t kReturnsShown = 30;

// How far the counts of one table, collector or worker have moved.
template <typename Counts>
struct Change {
  const Counts& now;
  // Null if it is new.
  const Counts* before;

  // Unknown also where a count has fallen, as when its owner was deleted and made again.
  template <typename Count>
  Figure Of(Count (Counts::*count)() const) const {
    if (before == nullptr || (now.*count)() < (before->*count)()) return std::nullopt;
    return static_cast<double>((now.*count)() - (before->*count)());
  }
};

template <typename Counts>
Change<Counts> ChangeOf(const Counts& now, const google::protobuf::RepeatedPtrField<Counts>& all) {
  const auto before = std::find_if(all.begin(), all.end(),
                                   [&](const Counts& other) { return other.name() == now.name(); });
  return {now, before == all.end() ? nullptr : &*before};
}

Figure Ratio(Figure part, Figure whole) {
  if (!part || !whole || *whole <= 0) return std::nullopt;
  return *part / *whole;
}

std::string Grouped(int64_t count) {
  std::string digits = std::to_string(count);
  for (auto end = std::ssize(digits); (end -= 3) > 0;) digits.insert(end, ",");
  return digits;
}

std::string Decimal(Figure figure) {
  if (!figure) return "-";
  return *figure < 100 ? fmt::format("{:.1f}", *figure) : Grouped(std::llround(*figure));
}

std::string Percent(Figure share) { return share ? fmt::format("{:.0f}%", 100 * *share) : "-"; }

std::string Sparkline(const std::deque<double>& values) {
  constexpr std::array kBars = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  std::string line;
  const auto [low, high] = std::minmax_element(values.begin(), values.end());
  for (const double value : values) {
    const double height = (value - *low) / (*high - *low);
    // Not a number where all are equal.
    line += kBars[height > 0 ? std::lround(height * (kBars.size() - 1)) : 0];
  }
  return line;
}

void AddTables(const v1::ServerStatus& now, const v1::ServerStatus& before, double seconds,
               Text& text) {
  using Table = v1::TableStatus;
  // The name comes last, where its width moves nothing.
  static constexpr char kRow[] = "{:>11} {:>4} {:>9} {:>9} {:>7} {:>8} {:>9}  {}";
  text.emplace_back();
  text.push_back(fmt::format(kRow, "FRAMES", "FULL", "IN/S", "OUT/S", "IN HELD", "OUT HELD",
                             "MEMORY", "TABLE"));
  for (const Table& table : now.tables()) {
    const Change<Table> change = ChangeOf(table, before.tables());
    text.push_back(fmt::format(
        kRow, Grouped(table.size()), Percent(Ratio(table.size(), table.options().capacity())),
        Decimal(Ratio(change.Of(&Table::inserted), seconds)),
        Decimal(Ratio(change.Of(&Table::sampled), seconds)),
        Percent(Ratio(change.Of(&Table::writers_blocked_seconds), seconds)),
        Percent(Ratio(change.Of(&Table::samplers_blocked_seconds), seconds)),
        FormatBytes(static_cast<double>(table.bytes())),
        fmt::format("{} on {}", Quote(table.name()), Printable(table.device()))));
  }
}

void AddSummary(const Change<v1::CollectorStatus>& change, double seconds, Text& text) {
  using Collector = v1::CollectorStatus;
  const Collector& collector = change.now;
  const Figure frames = change.Of(&Collector::frames);
  text.emplace_back();
  text.push_back(fmt::format(
      "collector {} ({}{}): {} frames/s, {} in all, weights version {}", Quote(collector.name()),
      Printable(collector.options().mode()), collector.finished() ? ", finished" : "",
      Decimal(Ratio(frames, seconds)), Grouped(collector.frames()), collector.policy_version()));
  if (collector.options().mode() != "sync") return;
  const Figure rounds = change.Of(&Collector::rounds);
  text.push_back(fmt::format("  {} rounds/s, {} in all; {} preempted, {} of frames late",
                             Decimal(Ratio(rounds, seconds)), Grouped(collector.rounds()),
                             Percent(Ratio(change.Of(&Collector::preemptions), rounds)),
                             Percent(Ratio(change.Of(&Collector::late_frames), frames))));
}

bool InTrouble(const Change<v1::WorkerStatus>& worker) {
  return worker.now.state() == "dead" || worker.now.state() == "stalled";
}

// It adds a heading, and at most `rows` more.
void AddWorkers(const Change<v1::CollectorStatus>& collector, double seconds, size_t rows,
                Text& text) {
  using Worker = v1::WorkerStatus;
  static constexpr char kRow[] = "  {:>6} {:<8} {:>10} {:>6} {:>6} {:>8} {:>8}  {}";
  if (collector.now.workers().empty()) return text.push_back("  no workers yet");
  std::vector<Change<Worker>> workers;
  double all_frames = 0;
  for (const Worker& worker : collector.now.workers()) {
    const bool was_there =
        collector.before != nullptr && worker.index() < collector.before->workers_size();
    workers.push_back({worker, was_there ? &collector.before->workers(worker.index()) : nullptr});
    all_frames += workers.back().Of(&Worker::frames).value_or(0);
  }
  const bool all_fit = workers.size() <= rows;
  size_t room = all_fit ? rows : std::max<size_t>(rows, 1) - 1;
  std::map<std::string, int> left_out;
  text.push_back(
      fmt::format(kRow, "WORKER", "STATE", "FRAMES/S", "SHARE", "LAG", "RESTARTS", "PID", "HOST"));
  for (const bool first_pass : {true, false}) {
    for (const Change<Worker>& change : workers) {
      if ((all_fit || InTrouble(change)) != first_pass) continue;
      const Worker& worker = change.now;
      if (room == 0) {
        ++left_out[Printable(worker.state())];
        continue;
      }
      --room;
      const Figure frames = change.Of(&Worker::frames);
      text.push_back(fmt::format(
          kRow, worker.index(), Printable(worker.state()), Decimal(Ratio(frames, seconds)),
          Percent(Ratio(frames, all_frames)),
          Decimal(Ratio(change.Of(&Worker::policy_lag_sum), change.Of(&Worker::policy_frames))),
          worker.restarts(), worker.pid(), Printable(worker.host())));
    }
  }
  if (all_fit) return;
  std::string rest;
  for (const auto& [state, count] : left_out)
    rest += fmt::format("{} {} {}", rest.empty() ? "  not shown:" : ",", count, state);
  text.push_back(rest);
}

std::string DaemonLine(const v1::ServerStatus& status) {
  std::string line = fmt::format("{} connections, {} reserved", status.connections().open(),
                                 FormatBytes(static_cast<double>(status.reserved_bytes())));
  const v1::CheckpointStatus& checkpoints = status.checkpoints();
  if (checkpoints.has_last()) line += fmt::format(", checkpoint {}", checkpoints.last().number());
  if (checkpoints.in_progress()) line += ", saving";
  if (!checkpoints.error().empty())
    line += "; the last checkpoint failed: " + Printable(checkpoints.error());
  return line;
}

}  // namespace

void TopView::Add(v1::ServerStatus status, Time taken) {
  const bool same_daemon = status.pid() == now_.pid() && status.history() == now_.history();
  before_ = same_daemon ? std::move(now_) : v1::ServerStatus();
  now_ = std::move(status);
  seconds_ = ToSeconds(taken - std::exchange(taken_, taken));

  std::map<std::string, std::deque<double>> returns;
  for (const v1::CollectorStatus& collector : now_.collectors()) {
    if (!collector.has_mean_return()) continue;
    std::deque<double>& recent = returns[collector.name()] = std::move(returns_[collector.name()]);
    if (std::isfinite(collector.mean_return())) recent.push_back(collector.mean_return());
    if (recent.size() > kReturnsShown) recent.pop_front();
  }
  returns_ = std::move(returns);
}

std::vector<std::string> TopView::Lines(size_t rows) const {
  Text text = {DaemonLine(now_)};
  if (!now_.tables().empty()) AddTables(now_, before_, seconds_, text);

  std::vector<Text> summaries;
  size_t rows_used = text.size();
  std::vector<size_t> needs;
  for (const v1::CollectorStatus& collector : now_.collectors()) {
    Text& summary = summaries.emplace_back();
    AddSummary(ChangeOf(collector, before_.collectors()), seconds_, summary);
    if (collector.has_mean_return()) {
      summary.push_back(fmt::format("  {} episodes, recent mean return {:.1f} {}",
                                    Grouped(collector.episodes()), collector.mean_return(),
                                    Sparkline(returns_.at(collector.name()))));
    }
    rows_used += summary.size() + 1;
    needs.push_back(collector.workers_size());
  }
  // Collectors share the rows evenly, but one with few workers leaves its part to the others.
  size_t rows_left = rows - std::min(rows, rows_used);
  size_t rows_each = rows_left;
  std::sort(needs.begin(), needs.end());
  for (size_t i = 0; i < needs.size(); rows_left -= needs[i++]) {
    if (const size_t even = rows_left / (needs.size() - i); needs[i] > even) {
      rows_each = even;
      break;
    }
  }
  for (int i = 0; i < now_.collectors_size(); ++i) {
    text.insert(text.end(), summaries[i].begin(), summaries[i].end());
    AddWorkers(ChangeOf(now_.collectors(i), before_.collectors()), seconds_, rows_each, text);
  }
  if (text.size() > rows) text.resize(rows);
  return text;
}

}  // namespace forebay::cli
