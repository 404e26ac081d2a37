#include "server/checkpoint/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <system_error>

#include "core/util/printable.h"

namespace forebay::server {

Status FileError(std::string_view action, const std::string& path, int error) {
  StatusCode code = StatusCode::kFailedPrecondition;
  if (error == ENOSPC || error == EDQUOT || error == EFBIG) code = StatusCode::kResourceExhausted;
  if (error == ENOENT) code = StatusCode::kNotFound;
  return Error(code, "cannot {} {}: {}", action, Printable(path),
               std::generic_category().message(error));
}

StatusOr<File> File::Open(std::string path, int flags) {
  const int fd = open(path.c_str(), flags | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (fd < 0) return FileError("open", path, errno);
  return File(std::move(path), fd);
}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(fd_, other.fd_);
  return *this;
}

File::~File() {
  if (fd_ >= 0) close(fd_);
}

StatusOr<int64_t> File::Size() const {
  struct stat facts = {};
  if (fstat(fd_, &facts) != 0) return FileError("read", path_, errno);
  return facts.st_size;
}

StatusOr<int64_t> File::Read(int64_t offset, std::span<char> bytes) const {
  int64_t done = 0;
  while (done < std::ssize(bytes)) {
    const ssize_t count = pread(fd_, bytes.data() + done, bytes.size() - done, offset + done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return FileError("read", path_, errno);
    done += std::max<ssize_t>(count, 0);
  }
  return done;
}

Status File::Write(int64_t offset, std::string_view bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(fd_, bytes.data() + done, bytes.size() - done, offset + done);
    if (count < 0 && errno != EINTR) return FileError("write", path_, errno);
    done += std::max<ssize_t>(count, 0);
  }
  return OkStatus();
}

Status File::Sync() const {
  return fsync(fd_) == 0 ? OkStatus() : FileError("write", path_, errno);
}

Status SyncFolderOf(const std::string& path) {
  FOREBAY_ASSIGN(const File folder,
                 File::Open(std::filesystem::path(path).parent_path(), O_RDONLY | O_DIRECTORY));
  return folder.Sync();
}

Status Rename(const std::string& from, const std::string& to) {
  if (rename(from.c_str(), to.c_str()) != 0) return FileError("rename", from, errno);
  return SyncFolderOf(to);
}

}  // namespace forebay::server
