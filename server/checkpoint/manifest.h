#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "core/util/mutex.h"
#include "forebay/v1/checkpoint.pb.h"
#include "server/checkpoint/file.h"

namespace forebay::server {

// The file that says which checkpoint is the newest and which numbers are reserved. It holds two
// copies and is rewritten in place, one after the other, so that an update needs no free space and
// a torn one leaves the other copy. Thread-safe.
class ManifestFile {
 public:
  struct Found {
    // Empty if the file is missing or neither copy is whole.
    std::optional<v1::Manifest> manifest;
    // What is wrong with it, if anything, such as "is missing".
    std::string fault;
  };

  explicit ManifestFile(std::string path) : path_(std::move(path)) {}

  const std::string& path() const { return path_; }
  // Updates start from what it finds.
  StatusOr<Found> Read();
  // Returns once it is on disk. The first makes the file anew.
  Status Update(const std::function<void(v1::Manifest&)>& change);

 private:
  const std::string path_;
  Mutex mutex_;
  v1::Manifest manifest_ ABSL_GUARDED_BY(mutex_);
  // Set while the file has its full size.
  std::optional<File> file_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace forebay::server
