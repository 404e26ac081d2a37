#include "client/write_history.h"

#include <atomic>
#include <utility>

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

HandleNames::HandleNames() : session_(UniqueToken()) {}

std::shared_ptr<HandleNames::Name> HandleNames::Take(const std::string& table) {
  MutexLock lock(mutex_);
  std::vector<std::shared_ptr<Name>>& names = by_table_[table];
  for (const std::shared_ptr<Name>& name : names) {
    if (name.use_count() == 1) return name;
  }
  return names.emplace_back(std::make_shared<Name>());
}

WriteHistory::WriteHistory(std::shared_ptr<HandleNames> names)
    : names_(std::move(names)), session_(UniqueToken()) {}

HandleNames::Name& WriteHistory::NameFor(const std::string& table) {
  if (name_ == nullptr) name_ = names_->Take(table);
  return *name_;
}

void WriteHistory::Describe(v1::ExtendRequest& request, uint64_t thread) {
  MutexLock lock(mutex_);
  for (const auto* keys : {&older_keys_, &newer_keys_}) {
    if (const auto found = keys->find(request.writer()); found != keys->end())
      request.set_previous_key(found->second);
  }
  // A writer's first write has nothing to be parted from.
  if (!request.has_previous_key()) request.clear_after_gap();
  if (!request.writer().empty()) return request.set_session(names_->session());
  HandleNames::Name& name = NameFor(request.table());
  MutexLock name_lock(name.mutex);
  request.set_handle(name.text);
  request.set_session(session_);
  request.set_first_write(!name.threads.contains(thread));
}

void WriteHistory::Record(const v1::ExtendRequest& request, const v1::ExtendResponse& response,
                          uint64_t thread) {
  if (response.count() == 0) return;
  MutexLock lock(mutex_);
  if (newer_keys_.size() == kMaxWriters) older_keys_ = std::exchange(newer_keys_, {});
  newer_keys_[request.writer()] = response.first_key();
  if (!request.first_write()) return;
  HandleNames::Name& name = NameFor(request.table());
  MutexLock name_lock(name.mutex);
  if (name.threads.size() == kMaxThreads) name.threads.erase(name.threads.begin());
  name.threads.insert(thread);
}

void WriteHistory::NoteGap(const std::string& writer) {
  MutexLock lock(mutex_);
  gaps_.insert(writer);
}

void WriteHistory::ForgetGaps(const std::optional<std::string>& writer) {
  MutexLock lock(mutex_);
  writer ? void(gaps_.erase(*writer)) : gaps_.clear();
}

void WriteHistory::TakeGap(v1::ExtendRequest& request) {
  MutexLock lock(mutex_);
  if (gaps_.erase(request.writer()) > 0) request.set_after_gap(true);
}

void WriteHistory::Describe(v1::EndEpisodesRequest& request) {
  MutexLock lock(mutex_);
  request.set_handle(NameFor(request.table()).text);
  request.add_writers("");
  for (const auto* keys : {&older_keys_, &newer_keys_}) {
    for (const auto& [writer, key] : *keys) {
      if (!writer.empty()) request.add_writers(writer);
    }
  }
}

}  // namespace forebay
