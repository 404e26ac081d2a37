#include "client/write_history.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/data/batch_ops.h"
#include "core/data/columns.h"
#include "core/shared/polling.h"
#include "core/wire/codec.h"

namespace forebay {
namespace {

constexpr size_t kMaxWriters = 16384;
constexpr size_t kMaxThreads = 4096;

}  // namespace

uint64_t ThreadNumber() {
  static std::atomic<uint64_t> next = 0;
  thread_local const uint64_t number = next++;
  return number;
}

std::optional<int64_t> LastKeys::Find(const std::string& writer) const {
  for (const auto* keys : {&newer, &older}) {
    if (const auto found = keys->find(writer); found != keys->end()) return found->second;
  }
  return std::nullopt;
}

void LastKeys::Set(const std::string& writer, int64_t key) {
  if (newer.size() == kMaxWriters) older = std::exchange(newer, {});
  newer[writer] = key;
}

TableWriters& ClientWriters::Of(const std::string& table) {
  MutexLock lock(mutex_);
  return by_table_[table];
}

TableWriters::Name& WriteHistory::OwnName() {
  if (name_ != nullptr) return *name_;
  auto& names = table_.names;
  const auto free =
      std::ranges::find_if(names, [](const auto& name) { return name.use_count() == 1; });
  name_ = free != names.end() ? *free : names.emplace_back(std::make_shared<TableWriters::Name>());
  return *name_;
}

void WriteHistory::Describe(v1::ExtendRequest& request, uint64_t thread) {
  MutexLock lock(table_.mutex);
  if (const std::optional<int64_t> key = table_.last_keys.Find(WriterOrOwnName(request.writer())))
    request.set_previous_key(*key);
  if (!request.writer().empty()) return request.set_session(client_->session());
  request.set_handle(OwnName().text);
  request.set_session(session_);
  request.set_first_write(!OwnName().threads.contains(thread));
}

void WriteHistory::Record(const v1::ExtendRequest& request, const v1::ExtendResponse& response,
                          uint64_t thread) {
  if (response.count() == 0) return;
  MutexLock lock(table_.mutex);
  const std::string& writer = WriterOrOwnName(request.writer());
  table_.last_keys.Set(writer, response.first_key());
  if (!request.writer().empty()) named_writers_.Set(writer, response.first_key());
  if (!request.first_write()) return;
  std::set<uint64_t>& threads = OwnName().threads;
  if (threads.size() == kMaxThreads) threads.erase(threads.begin());
  threads.insert(thread);
}

void WriteHistory::NoteGap(const std::string& writer, std::span<const int64_t> lost_ids) {
  MutexLock lock(table_.mutex);
  table_.gaps[WriterOrOwnName(writer)].insert(lost_ids.begin(), lost_ids.end());
}

void WriteHistory::NoteLost(const std::string& writer, const Batch& frames, const Wait& wait) {
  StatusOr<Batch> ids =
      frames.Select([](const Column& c) { return c.name == column::kTrajId && c.elements() == 1; });
  if (!ids->Has(column::kTrajId) || !AwaitArrival(*ids, wait).ok()) return NoteGap(writer);
  ids = ids->To(Device());
  if (ids.ok()) ids = CastColumn(*ids, 0, *column::Fixed(column::kTrajId));
  ids.ok() ? NoteGap(writer, *ids->Values<int64_t>(column::kTrajId)) : NoteGap(writer);
}

void WriteHistory::TakeGap(v1::ExtendRequest& request) {
  MutexLock lock(table_.mutex);
  const auto gap = table_.gaps.extract(WriterOrOwnName(request.writer()));
  if (gap.empty()) return;
  request.set_after_gap(true);
  request.mutable_lost_ids()->Add(gap.mapped().begin(), gap.mapped().end());
}

void WriteHistory::ReturnGap(const v1::ExtendRequest& request) {
  if (request.after_gap()) NoteGap(request.writer(), SpanOf(request.lost_ids()));
}

void WriteHistory::Describe(v1::EndEpisodesRequest& request) {
  MutexLock lock(table_.mutex);
  request.set_handle(OwnName().text);
  request.add_writers("");
  for (const auto* keys : {&named_writers_.older, &named_writers_.newer}) {
    for (const auto& [writer, key] : *keys) request.add_writers(writer);
  }
}

void WriteHistory::ForgetGaps(const v1::EndEpisodesRequest& request) {
  MutexLock lock(table_.mutex);
  for (const std::string& writer : request.writers()) table_.gaps.erase(WriterOrOwnName(writer));
}

}  // namespace forebay
