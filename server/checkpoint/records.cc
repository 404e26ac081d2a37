#include "server/checkpoint/records.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstring>
#include <limits>

#include "core/util/text.h"

namespace forebay::server {
namespace {

constexpr std::string_view kMagic = "FOREBAY\n";

uint64_t Checksum(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

// Little-endian, as the codec asserts that this machine is.
template <typename Number>
void AppendNumber(Number number, std::string& bytes) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

template <typename Number>
Number NumberAt(std::string_view bytes, size_t offset) {
  Number number = 0;
  std::memcpy(&number, bytes.data() + offset, sizeof(number));
  return number;
}

}  // namespace

RecordWriter::RecordWriter(const File& file, int64_t offset)
    : file_(file), offset_(offset), unwritten_(kMagic) {
  AppendNumber(kFormatVersion, unwritten_);
  checksum_ = Checksum(unwritten_, 0);
  AppendNumber(checksum_, unwritten_);
}

Status RecordWriter::Write(const google::protobuf::Message& record) {
  const size_t size = record.ByteSizeLong();
  if (size > std::numeric_limits<int32_t>::max()) {
    return Error(StatusCode::kFailedPrecondition, "a record of {} is too large for a checkpoint",
                 FormatBytes(static_cast<double>(size)));
  }
  unwritten_.reserve(unwritten_.size() + size + sizeof(uint32_t) + sizeof(uint64_t));
  AppendNumber(static_cast<uint32_t>(size), unwritten_);
  const size_t start = unwritten_.size();
  if (!record.AppendToString(&unwritten_)) return absl::InternalError("a record cannot be encoded");
  checksum_ = Checksum({unwritten_.data() + start, size}, checksum_);
  AppendNumber(checksum_, unwritten_);
  FOREBAY_TRY(file_.Write(offset_, unwritten_));
  offset_ += std::ssize(unwritten_);
  unwritten_.clear();
  return OkStatus();
}

StatusOr<RecordReader> RecordReader::Open(const File& file, int64_t offset, int64_t end) {
  RecordReader reader(file, offset, end);
  constexpr size_t kSummed = kMagic.size() + sizeof(kFormatVersion);
  FOREBAY_TRY(reader.Take(kSummed + sizeof(uint64_t)));
  const std::string_view header = reader.bytes_;
  reader.checksum_ = Checksum(header.substr(0, kSummed), 0);
  if (!header.starts_with(kMagic) || reader.checksum_ != NumberAt<uint64_t>(header, kSummed)) {
    return absl::DataLossError("its header is not one of Forebay's");
  }
  if (const auto version = NumberAt<uint32_t>(header, kMagic.size()); version > kFormatVersion) {
    return Error(StatusCode::kFailedPrecondition,
                 "it has format {}, and this Forebay reads up to format {}; use a later release",
                 version, kFormatVersion);
  }
  return reader;
}

Status RecordReader::Take(int64_t count) {
  // Before any memory is taken, since the count may be what is damaged.
  if (count <= end_ - offset_) {
    bytes_.resize(count);
    FOREBAY_ASSIGN(const int64_t got, file_->Read(offset_, bytes_));
    offset_ += got;
    if (got == count) return OkStatus();
  }
  return Error(StatusCode::kDataLoss, "it is cut short, or the length before byte {} is wrong",
               offset_);
}

Status RecordReader::Read(google::protobuf::Message& record) {
  const int64_t start = offset_;
  FOREBAY_TRY(Take(sizeof(uint32_t)));
  const int64_t size = NumberAt<uint32_t>(bytes_, 0);
  if (size <= std::numeric_limits<int32_t>::max()) {
    FOREBAY_TRY(Take(size + static_cast<int64_t>(sizeof(uint64_t))));
    checksum_ = Checksum({bytes_.data(), static_cast<size_t>(size)}, checksum_);
    if (checksum_ == NumberAt<uint64_t>(bytes_, size)) {
      if (record.ParseFromArray(bytes_.data(), static_cast<int>(size))) return OkStatus();
      return Error(StatusCode::kDataLoss, "the record at byte {} cannot be parsed", start);
    }
  }
  return Error(StatusCode::kDataLoss, "the record at byte {} fails its checksum", start);
}

}  // namespace forebay::server
