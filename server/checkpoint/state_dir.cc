#include "server/checkpoint/state_dir.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <filesystem>

#include "absl/time/time.h"
#include "core/util/log.h"
#include "core/util/text.h"
#include "server/checkpoint/restore.h"

namespace forebay::server {
namespace {

constexpr std::string_view kCheckpointPrefix = "checkpoint-";
constexpr char kPartial[] = ".partial";
constexpr char kDamaged[] = ".damaged";

std::string TimeText(double seconds) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S UTC", absl::UnixEpoch() + absl::Seconds(seconds),
                          absl::UTCTimeZone());
}

void WarnOfRestore(std::string warning, v1::CheckpointStatus& status) {
  LogWarning(warning);
  status.add_restore_warnings(std::move(warning));
}

}  // namespace

StatusOr<std::unique_ptr<StateDir>> StateDir::Lock(const std::string& path) {
  std::error_code error;
  std::string folder = std::filesystem::absolute(path, error);
  while (folder.size() > 1 && folder.back() == '/') folder.pop_back();
  if (!error && std::filesystem::create_directories(folder, error)) {
    chmod(folder.c_str(), S_IRWXU);
    FOREBAY_TRY(SyncFolderOf(folder));
  }
  if (error) return FileError("make the state directory", path, error.value());
  FOREBAY_ASSIGN(File lock, File::Open(folder + "/lock", O_RDWR | O_CREAT));
  FOREBAY_ASSIGN(File opened, File::Open(folder, O_RDONLY | O_DIRECTORY));
  // As when a job is run again at once, while its last daemon still saves.
  if (flock(opened.fd(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    LogInfo(fmt::format("waiting for the last daemon in {} to stop", Printable(folder)));
    flock(opened.fd(), LOCK_SH);
  }
  flock(opened.fd(), LOCK_UN);
  if (flock(lock.fd(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return FileError("lock", lock.path(), errno);
    return Error(StatusCode::kFailedPrecondition,
                 "another daemon is using the state directory {}; stop it, or choose another",
                 Printable(folder));
  }
  return std::unique_ptr<StateDir>(new StateDir(std::move(opened), std::move(lock)));
}

void StateDir::SayStopping() const { flock(folder_.fd(), LOCK_EX | LOCK_NB); }

// Another daemon may have been started in a folder of the same name.
Status StateDir::CheckStillOurs() const {
  struct stat held = {};
  struct stat named = {};
  if (fstat(lock_.fd(), &held) == 0 && stat(lock_.path().c_str(), &named) == 0 &&
      held.st_dev == named.st_dev && held.st_ino == named.st_ino) {
    return OkStatus();
  }
  return Error(StatusCode::kFailedPrecondition, "{} was removed or replaced while the daemon ran",
               Printable(lock_.path()));
}

std::string StateDir::PathOf(int64_t number) const {
  return fmt::format("{}/{}{:08}", path_, kCheckpointPrefix, number);
}

Status StateDir::List() {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path_, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with(kCheckpointPrefix)) continue;
    int64_t number = 0;
    std::from_chars(name.data() + kCheckpointPrefix.size(), name.data() + name.size(), number);
    if (number < 1 || number > int64_t{1} << 60) continue;
    const std::string path = path_ + "/" + name;
    if (path == PathOf(number)) numbers_.insert(number);
    if (path == PathOf(number) + kPartial) {
      leftovers_.push_back(path);
    } else {
      highest_number_ = std::max(highest_number_, number);
    }
  }
  return error ? FileError("list", path_, error.value()) : OkStatus();
}

Status StateDir::Restore(const v1::ServerOptions& options, Catalog& catalog,
                         v1::CheckpointStatus& status) {
  status.set_state_dir(Printable(path_));
  FOREBAY_TRY(List());
  FOREBAY_ASSIGN(const ManifestFile::Found found, manifest_.Read());
  FOREBAY_ASSIGN(const int64_t lock_bytes, lock_.Size());
  const std::string fault = fmt::format("{} {}", Printable(manifest_.path()), found.fault);
  if (found.manifest && !found.fault.empty())
    WarnOfRestore(fault + "; its second copy is used", status);
  if (found.manifest && found.manifest->newest_checkpoint() > 0) {
    numbers_.insert(found.manifest->newest_checkpoint());
    highest_number_ = std::max(highest_number_, *numbers_.rbegin());
  }
  if (!numbers_.empty()) {
    FOREBAY_TRY(RestoreNewest(options, found.manifest, catalog, status));
    if (!found.manifest) {
      WarnOfRestore(fault + ", so a later checkpoint may be missing too; ids go on from far ahead",
                    status);
    }
    return OkStatus();
  }
  if (found.manifest) {
    WarnOfRestore(
        fmt::format("the last daemon in {} ended before its first checkpoint, so this one "
                    "starts EMPTY",
                    Printable(path_)),
        status);
    return Within(Printable(manifest_.path()),
                  catalog.id_allocator().Resume(found.manifest->reservations(), /*crashed=*/true));
  }
  // The lock file has a line once a daemon has served from the folder.
  lost_nothing_ = lock_bytes == 0 && found.fault == "is missing";
  if (lost_nothing_) return OkStatus();
  return Error(StatusCode::kDataLoss,
               "{}, and there is no checkpoint; to start empty, remove the whole folder", fault);
}

Status StateDir::RestoreNewest(const v1::ServerOptions& options,
                               const std::optional<v1::Manifest>& manifest, Catalog& catalog,
                               v1::CheckpointStatus& status) {
  std::string faults;
  for (; !numbers_.empty(); numbers_.erase(std::prev(numbers_.end()))) {
    const int64_t number = *numbers_.rbegin();
    const std::string path = Printable(PathOf(number));
    const StatusOr<File> file = File::Open(PathOf(number), O_RDONLY);
    if (absl::IsNotFound(file.status())) {
      faults += path + " is missing; ";
      continue;
    }
    FOREBAY_TRY(file.status());
    lost_nothing_ = faults.empty() && manifest && manifest->stopped() &&
                    manifest->newest_checkpoint() == number;
    const StatusOr<double> time = RestoreCheckpoint(
        *file, {options, !lost_nothing_, manifest ? &manifest->reservations() : nullptr, number},
        catalog);
    if (absl::IsDataLoss(time.status())) {
      faults += fmt::format("{} is damaged: {}; ", path, MessageOf(time.status()));
      damaged_.insert(number);
      continue;
    }
    FOREBAY_TRY(Within("cannot restore " + path, time.status()));
    v1::CheckpointInfo& restored = *status.mutable_last();
    restored.set_number(number);
    restored.set_path(path);
    restored.set_bytes(file->Size().value_or(0));
    restored.set_time(*time);
    LogInfo(fmt::format("restored {}, of {}", path, TimeText(*time)));
    if (!faults.empty()) {
      WarnOfRestore(fmt::format("{}restored the OLDER {}, so all that came after {} is LOST",
                                faults, path, TimeText(*time)),
                    status);
    } else if (!lost_nothing_ && manifest) {
      WarnOfRestore(fmt::format("the last daemon did not stop cleanly; what came after its "
                                "checkpoint of {} is lost",
                                TimeText(*time)),
                    status);
    }
    return OkStatus();
  }
  return Error(StatusCode::kDataLoss,
               "{}there is no whole checkpoint to restore. To start empty, move the folder away",
               faults);
}

Status StateDir::BeginRun(Catalog& catalog) {
  for (const std::string& path : leftovers_) unlink(path.c_str());
  const int64_t restored = numbers_.empty() ? 0 : *numbers_.rbegin();
  // The manifest goes on naming a damaged checkpoint, and each start warns, until there is a newer.
  FOREBAY_TRY(catalog.id_allocator().StoreWith(
      [this, restored](const v1::Reservations& reservations) {
        return manifest_.Update([&](v1::Manifest& manifest) {
          manifest.set_newest_checkpoint(std::max(manifest.newest_checkpoint(), restored));
          manifest.set_stopped(false);
          *manifest.mutable_reservations() = reservations;
        });
      },
      std::bind_front(&Runtime::RunInBackground, &catalog.runtime())));
  // Kept for whoever wants to know what happened, and out of the way of the good ones.
  for (const int64_t number : damaged_)
    FOREBAY_TRY(Rename(PathOf(number), PathOf(number) + kDamaged));
  FOREBAY_TRY(lock_.Write(0, "A Forebay daemon has used this folder.\n"));
  return lock_.Sync();
}

StatusOr<int64_t> StateDir::WriteFile(Catalog& catalog, const SaveOptions& options,
                                      const std::string& path) {
  FOREBAY_ASSIGN(const File file, File::Open(path + kPartial, O_WRONLY | O_CREAT | O_TRUNC));
  StatusOr<int64_t> bytes = SaveCheckpoint(catalog, options, file);
  Status written = bytes.ok() ? file.Sync() : bytes.status();
  if (written.ok()) written = Rename(file.path(), path);
  if (written.ok()) return bytes;
  unlink(file.path().c_str());
  return written;
}

bool StateDir::KeepNewest(size_t count) {
  const bool any = numbers_.size() > count;
  for (; numbers_.size() > count; numbers_.erase(numbers_.begin())) {
    if (const std::string path = PathOf(*numbers_.begin());
        unlink(path.c_str()) != 0 && errno != ENOENT) {
      LogWarning(MessageOf(FileError("delete", path, errno)));
    }
  }
  return any;
}

StatusOr<v1::CheckpointInfo> StateDir::Save(Catalog& catalog, SaveOptions options, bool last) {
  const Time start = Clock::now();
  const int64_t number = highest_number_ + 1;
  options.number = number;
  FOREBAY_TRY(CheckStillOurs());
  StatusOr<int64_t> bytes = WriteFile(catalog, options, PathOf(number));
  // On a full disk a new checkpoint is worth more than the one before last.
  if (absl::IsResourceExhausted(bytes.status()) && KeepNewest(1)) {
    LogWarning(MessageOf(bytes.status()) + "; deleted the older checkpoint to make room");
    bytes = WriteFile(catalog, options, PathOf(number));
  }
  FOREBAY_TRY(bytes.status());
  numbers_.insert(highest_number_ = number);
  FOREBAY_TRY(manifest_.Update([&](v1::Manifest& manifest) {
    manifest.set_newest_checkpoint(number);
    manifest.set_stopped(last);
  }));
  KeepNewest(2);
  v1::CheckpointInfo info;
  info.set_number(number);
  info.set_path(Printable(PathOf(number)));
  info.set_bytes(*bytes);
  info.set_time(options.time);
  info.set_seconds(ToSeconds(Clock::now() - start));
  return info;
}

}  // namespace forebay::server
