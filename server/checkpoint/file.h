#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "core/util/status.h"

namespace forebay::server {

// Names the file and errno's cause. A full disk is kResourceExhausted, and a missing file
// kNotFound.
Status FileError(std::string_view action, const std::string& path, int error);

// An open file or folder. One that it creates is for this user alone. Not thread-safe.
class File {
 public:
  // `flags` are open's.
  static StatusOr<File> Open(std::string path, int flags);
  File(File&& other) noexcept : path_(std::move(other.path_)), fd_(std::exchange(other.fd_, -1)) {}
  File& operator=(File&& other) noexcept;
  ~File();

  const std::string& path() const { return path_; }
  int fd() const { return fd_; }

  StatusOr<int64_t> Size() const;
  // Returns how many bytes there were, which is fewer only at the end.
  StatusOr<int64_t> Read(int64_t offset, std::span<char> bytes) const;
  Status Write(int64_t offset, std::string_view bytes) const;
  // Returns once what was written is on disk.
  Status Sync() const;

 private:
  File(std::string path, int fd) : path_(std::move(path)), fd_(fd) {}

  std::string path_;
  int fd_;
};

// Within one folder, and durably.
Status Rename(const std::string& from, const std::string& to);
Status SyncFolderOf(const std::string& path);

}  // namespace forebay::server
