#pragma once

#include <memory>
#include <set>
#include <string>

#include "server/checkpoint/manifest.h"
#include "server/checkpoint/save.h"

namespace forebay::server {

// A daemon's folder of checkpoints, which it has to itself for as long as this lives. One thread at
// a time may use it. The catalog's IdAllocator writes the manifest beside that thread.
class StateDir {
 public:
  // Makes the folder if need be. It waits for a daemon that has said that it is stopping.
  static StatusOr<std::unique_ptr<StateDir>> Lock(const std::string& path);

  // Restores the newest whole checkpoint into an empty catalog, if there has ever been one, and
  // says in `status` what it found. It changes nothing in the folder.
  Status Restore(const v1::ServerOptions& options, Catalog& catalog, v1::CheckpointStatus& status);
  // Whether that brought back all that the last daemon did.
  bool lost_nothing() const { return lost_nothing_; }
  // Call it before serving: from here on, an end without a last checkpoint counts as a crash. It
  // must outlive the catalog's use of numbers.
  Status BeginRun(Catalog& catalog);

  // Any thread may call it.
  void SayStopping() const;

  // Returns once the checkpoint is on disk. `last` says that the daemon will do no more.
  StatusOr<v1::CheckpointInfo> Save(Catalog& catalog, SaveOptions options, bool last);

 private:
  StateDir(File folder, File lock)
      : path_(folder.path()),
        folder_(std::move(folder)),
        lock_(std::move(lock)),
        manifest_(path_ + "/manifest") {}

  std::string PathOf(int64_t number) const;
  Status List();
  Status CheckStillOurs() const;
  Status RestoreNewest(const v1::ServerOptions& options,
                       const std::optional<v1::Manifest>& manifest, Catalog& catalog,
                       v1::CheckpointStatus& status);
  StatusOr<int64_t> WriteFile(Catalog& catalog, const SaveOptions& options,
                              const std::string& path);
  // Deletes all but the newest `count`. Returns whether there was any.
  bool KeepNewest(size_t count);

  const std::string path_;
  // Locked while the daemon is stopping. It is closed last, so that a waiter finds lock_ free.
  const File folder_;
  const File lock_;
  ManifestFile manifest_;
  // Of the checkpoints in the folder that are not known to be damaged, and of those that are.
  std::set<int64_t> numbers_;
  std::set<int64_t> damaged_;
  int64_t highest_number_ = 0;
  std::vector<std::string> leftovers_;
  bool lost_nothing_ = false;
};

}  // namespace forebay::server
