#pragma once

#include <memory>

#include "core/util/status.h"
#include "forebay/v1/sharing.pb.h"

namespace forebay {

// Host memory that processes of one user on one machine share. It has no name in any file system,
// so it ends with its last mapping however they end, and the size of /dev/shm does not bound it.
// Thread-safe.
class SharedMemory {
 public:
  // Zeros, which become resident as they are written to. Others can map it while this object lives.
  static StatusOr<std::unique_ptr<SharedMemory>> Create(int64_t bytes);
  // `file` may have come from anywhere: nothing but such memory is opened.
  static StatusOr<std::unique_ptr<SharedMemory>> Map(const v1::SharedFile& file);
  ~SharedMemory();
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;

  std::byte* data() const { return data_; }
  int64_t bytes() const { return bytes_; }
  const v1::SharedFile& file() const { return file_; }
  // Frees the whole pages in a range, for every process. They then read as zeros.
  void Discard(int64_t offset, int64_t bytes) const;
  // An error once its creator has let go of it, or died.
  Status CheckOffered() const;

 private:
  SharedMemory() = default;
  Status MapOpenFile();

  v1::SharedFile file_;
  // Only its creator keeps it open.
  int fd_ = -1;
  std::byte* data_ = nullptr;
  int64_t bytes_ = 0;
};

}  // namespace forebay
