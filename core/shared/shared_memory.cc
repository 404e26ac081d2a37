#include "core/shared/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <system_error>

#include "core/data/schema.h"
#include "core/util/random.h"

namespace forebay {
namespace {

constexpr std::string_view kNamePrefix = "forebay-";
// If one side could shrink it, the other would die of SIGBUS.
constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

Status SystemError(std::string_view what) {
  const std::string cause = std::generic_category().message(errno);
  return Error(StatusCode::kFailedPrecondition, "cannot {} shared memory: {}", what, cause);
}

std::string PathOf(const v1::SharedFile& file) {
  return fmt::format("/proc/{}/fd/{}", file.pid(), file.fd());
}

}  // namespace

StatusOr<std::unique_ptr<SharedMemory>> SharedMemory::Create(int64_t bytes) {
  // Past that limit, ftruncate raises a signal.
  if (rlimit limit = {};
      getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < static_cast<rlim_t>(bytes)) {
    errno = EFBIG;
    return SystemError("create");
  }
  std::unique_ptr<SharedMemory> memory(new SharedMemory);
  memory->file_.set_name(std::string(kNamePrefix) + UniqueToken());
  const int fd = memory->fd_ =
      memfd_create(memory->file_.name().c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (fd < 0 || fchmod(fd, S_IRUSR | S_IWUSR) != 0 || ftruncate(fd, bytes) != 0 ||
      fcntl(fd, F_ADD_SEALS, kSeals) != 0) {
    return SystemError("create");
  }
  memory->file_.set_pid(getpid());
  memory->file_.set_fd(fd);
  FOREBAY_TRY(memory->MapOpenFile());
  return memory;
}

StatusOr<std::unique_ptr<SharedMemory>> SharedMemory::Map(const v1::SharedFile& file) {
  std::unique_ptr<SharedMemory> memory(new SharedMemory);
  memory->file_ = file;
  FOREBAY_TRY(memory->CheckOffered());
  memory->fd_ = open(PathOf(file).c_str(), O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
  if (memory->fd_ < 0) return SystemError("open");
  // Its number could have gone to another file in between.
  FOREBAY_TRY(memory->CheckOffered());
  FOREBAY_TRY(memory->MapOpenFile());
  close(std::exchange(memory->fd_, -1));
  return memory;
}

Status SharedMemory::MapOpenFile() {
  struct stat facts = {};
  if (fstat(fd_, &facts) != 0) return SystemError("map");
  void* const mapped = mmap(nullptr, facts.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd_, 0);
  if (mapped == MAP_FAILED) return SystemError("map");
  data_ = static_cast<std::byte*>(mapped);
  bytes_ = facts.st_size;
  return OkStatus();
}

SharedMemory::~SharedMemory() {
  if (data_ != nullptr) munmap(data_, bytes_);
  if (fd_ >= 0) close(fd_);
}

void SharedMemory::Discard(int64_t offset, int64_t bytes) const {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t first = RoundUp(offset, page);
  const int64_t end = (offset + bytes) / page * page;
  if (first < end) madvise(data_ + first, end - first, MADV_REMOVE);
}

Status SharedMemory::CheckOffered() const {
  std::error_code error;
  const std::filesystem::path link = std::filesystem::read_symlink(PathOf(file_), error);
  if (file_.name().starts_with(kNamePrefix) &&
      link == fmt::format("/memfd:{} (deleted)", file_.name())) {
    return OkStatus();
  }
  return absl::FailedPreconditionError(
      error == std::errc::permission_denied
          ? "the daemon runs as another user, or with more privileges"
          : "the daemon is on another host or in another container, or has gone");
}

}  // namespace forebay
