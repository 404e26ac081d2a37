#include "server/checkpoint/manifest.h"

#include <fcntl.h>

#include <algorithm>

#include "core/util/printable.h"
#include "server/checkpoint/records.h"

namespace forebay::server {
namespace {

constexpr int64_t kCopyBytes = 40960;

// A copy is a header, one record, and zeros.
Status ReadCopy(const File& file, int64_t offset, v1::Manifest& manifest) {
  FOREBAY_ASSIGN(RecordReader reader, RecordReader::Open(file, offset, offset + kCopyBytes));
  FOREBAY_TRY(reader.Read(manifest));
  std::string rest(offset + kCopyBytes - reader.offset(), '?');
  FOREBAY_TRY(file.Read(reader.offset(), rest).status());
  const bool zeros = std::all_of(rest.begin(), rest.end(), [](char byte) { return byte == 0; });
  return zeros ? OkStatus() : absl::DataLossError("it is cut short, or its padding has changed");
}

Status WriteCopies(const File& file, const v1::Manifest& manifest) {
  for (const int64_t offset : {int64_t{0}, kCopyBytes}) {
    RecordWriter writer(file, offset);
    FOREBAY_TRY(writer.Write(manifest));
    FOREBAY_TRY(file.Write(writer.offset(), std::string(offset + kCopyBytes - writer.offset(), 0)));
    FOREBAY_TRY(file.Sync());
  }
  return OkStatus();
}

}  // namespace

StatusOr<ManifestFile::Found> ManifestFile::Read() {
  StatusOr<File> file = File::Open(path_, O_RDWR);
  if (absl::IsNotFound(file.status())) return Found{.fault = "is missing"};
  FOREBAY_TRY(file.status());
  Found found;
  // The first is written first, so it is never the older.
  for (const int64_t offset : {kCopyBytes, int64_t{0}}) {
    v1::Manifest copy;
    const Status read = ReadCopy(*file, offset, copy);
    if (read.ok()) {
      found.manifest = std::move(copy);
    } else if (absl::IsDataLoss(read)) {
      found.fault = "is damaged: " + MessageOf(read);
    } else {
      return Within(Printable(path_), read);
    }
  }
  MutexLock lock(mutex_);
  manifest_ = found.manifest.value_or(v1::Manifest());
  if (found.fault.empty()) file_ = *std::move(file);
  return found;
}

Status ManifestFile::Update(const std::function<void(v1::Manifest&)>& change) {
  MutexLock lock(mutex_);
  v1::Manifest next = manifest_;
  change(next);
  if (file_) {
    FOREBAY_TRY(WriteCopies(*file_, next));
  } else {
    FOREBAY_ASSIGN(const File fresh, File::Open(path_ + ".partial", O_WRONLY | O_CREAT | O_TRUNC));
    FOREBAY_TRY(WriteCopies(fresh, next));
    FOREBAY_TRY(Rename(fresh.path(), path_));
    FOREBAY_ASSIGN(file_, File::Open(path_, O_RDWR));
  }
  manifest_ = std::move(next);
  return OkStatus();
}

}  // namespace forebay::server
