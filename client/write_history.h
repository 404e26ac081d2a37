#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/util/mutex.h"
#include "core/util/random.h"
#include "forebay/v1/service.pb.h"

// What tells the daemon whose episodes a write goes on with: see ExtendRequest. Not for users.
namespace forebay {

// Of the calling thread. Unlike a thread's id, it is never used again.
uint64_t ThreadNumber();

// A client's session, and the names under which its handles write. A handle takes over the name of
// one that has gone, so a program that gets a new handle for each step still writes whole episodes.
// Thread-safe.
class HandleNames {
 public:
  struct Name {
    const std::string text = UniqueToken();
    Mutex mutex;
    // Those that have written under the name.
    std::set<uint64_t> threads ABSL_GUARDED_BY(mutex);
  };

  HandleNames();

  const std::string& session() const { return session_; }
  // The name is the caller's for as long as it holds the pointer.
  std::shared_ptr<Name> Take(const std::string& table);

 private:
  const std::string session_;
  Mutex mutex_;
  std::map<std::string, std::vector<std::shared_ptr<Name>>> by_table_ ABSL_GUARDED_BY(mutex_);
};

// What one handle and its copies have written. Thread-safe.
class WriteHistory {
 public:
  explicit WriteHistory(std::shared_ptr<HandleNames> names);

  // Fills in who writes, for a request that has its table and writer. `thread` is the ThreadNumber
  // of the thread that made it.
  void Describe(v1::ExtendRequest& request, uint64_t thread);
  void Record(const v1::ExtendRequest& request, const v1::ExtendResponse& response,
              uint64_t thread);
  // A write of `writer` was refused or dropped, and the caller may go on without it.
  void NoteGap(const std::string& writer);
  // Sets after_gap in the writer's next request, in the order in which they will be stored.
  void TakeGap(v1::ExtendRequest& request);
  // Once the writer's episodes, or all, have been ended.
  void ForgetGaps(const std::optional<std::string>& writer);
  // Fills in the handle and every writer that it has recently written for.
  void Describe(v1::EndEpisodesRequest& request);

 private:
  HandleNames::Name& NameFor(const std::string& table) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<HandleNames> names_;
  const std::string session_;
  Mutex mutex_;
  // Taken at the first write, by when the handle that this one replaces has gone.
  std::shared_ptr<HandleNames::Name> name_ ABSL_GUARDED_BY(mutex_);
  // By writer, a key from its last write. The older half is dropped when the newer is full.
  std::map<std::string, int64_t> newer_keys_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, int64_t> older_keys_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> gaps_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace forebay
