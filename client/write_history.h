#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/batch.h"
#include "core/net/wait.h"
#include "core/util/mutex.h"
#include "core/util/random.h"
#include "forebay/v1/service.pb.h"

// What tells the daemon whose episodes a write goes on with: see ExtendRequest. Not for users.
namespace forebay {

// Of the calling thread. Unlike a thread's id, it is never used again.
uint64_t ThreadNumber();

// By writer, a key from its last write. A program may name a new writer for each episode, so the
// older half is dropped when the newer is full.
struct LastKeys {
  std::optional<int64_t> Find(const std::string& writer) const;
  void Set(const std::string& writer, int64_t key);

  std::map<std::string, int64_t> newer;
  std::map<std::string, int64_t> older;
};

// What one client has written to one table. It outlasts the handles, so a program that gets a new
// handle for each step still writes whole episodes, and links none across a gap. Thread-safe.
struct TableWriters {
  // Stands in for the writer where none is named. A handle takes over that of one that has gone.
  struct Name {
    const std::string text = UniqueToken();
    // Those that have written under the name.
    std::set<uint64_t> threads;
  };

  // Also guards the names' threads, and the state of the table's WriteHistories.
  Mutex mutex;
  // A name is taken for as long as a handle holds its pointer.
  std::vector<std::shared_ptr<Name>> names ABSL_GUARDED_BY(mutex);
  // These two are by writer, or by a Name's text.
  LastKeys last_keys ABSL_GUARDED_BY(mutex);
  // Each gap has the trajectory ids that were lost in it.
  std::map<std::string, std::set<int64_t>> gaps ABSL_GUARDED_BY(mutex);
};

// A client's session, and what it has written to each table. Thread-safe.
class ClientWriters {
 public:
  const std::string& session() const { return session_; }
  // It lasts as long as this does.
  TableWriters& Of(const std::string& table);

 private:
  const std::string session_ = UniqueToken();
  Mutex mutex_;
  std::map<std::string, TableWriters> by_table_ ABSL_GUARDED_BY(mutex_);
};

// What one handle and its copies have written. Thread-safe.
class WriteHistory {
 public:
  WriteHistory(std::shared_ptr<ClientWriters> client, const std::string& table)
      : client_(std::move(client)), table_(client_->Of(table)) {}

  // Fills in who writes, for a request that has its writer. `thread` is the ThreadNumber of the
  // thread that made it.
  void Describe(v1::ExtendRequest& request, uint64_t thread);
  void Record(const v1::ExtendRequest& request, const v1::ExtendResponse& response,
              uint64_t thread);
  // A write of `writer` was refused or dropped, and the caller may go on without it.
  void NoteGap(const std::string& writer, std::span<const int64_t> lost_ids = {});
  // The same for frames that are at hand, on any device. If they are still being copied when
  // `wait` ends, their ids stay unknown.
  void NoteLost(const std::string& writer, const Batch& frames, const Wait& wait = {});
  // Undoes TakeGap, for a request that stored no frame.
  void ReturnGap(const v1::ExtendRequest& request);
  // Sets after_gap in the writer's next request, in the order in which they will be stored.
  void TakeGap(v1::ExtendRequest& request);
  // Fills in the handle and every writer that it has recently written for.
  void Describe(v1::EndEpisodesRequest& request);
  // Once the daemon has carried the request out.
  void ForgetGaps(const v1::EndEpisodesRequest& request);

 private:
  TableWriters::Name& OwnName() ABSL_EXCLUSIVE_LOCKS_REQUIRED(table_.mutex);
  const std::string& WriterOrOwnName(const std::string& writer)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(table_.mutex) {
    return writer.empty() ? OwnName().text : writer;
  }

  const std::shared_ptr<ClientWriters> client_;
  TableWriters& table_;
  const std::string session_ = UniqueToken();
  // Taken at the first write, by when the handle that this one replaces has gone.
  std::shared_ptr<TableWriters::Name> name_ ABSL_GUARDED_BY(table_.mutex);
  LastKeys named_writers_ ABSL_GUARDED_BY(table_.mutex);
};

}  // namespace forebay
