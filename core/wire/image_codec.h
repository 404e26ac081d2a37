#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/data/images.h"
#include "forebay/v1/batch.pb.h"
#include "forebay/v1/options.pb.h"

// Sends each distinct image once: see PackedImages in batch.proto. Both ends remember the last step
// of the batch before, so one packer and one unpacker serve a stream, in order. A row follows the
// row `lanes` before it. Neither class is thread-safe.
namespace forebay {

using PackedImageList = google::protobuf::RepeatedPtrField<v1::PackedImages>;

// Those of a table's resolved options.
std::vector<v1::ImageColumn> ImageColumnsOf(const v1::TableOptions& options);

// The bytes that unpacking would allocate. `packed` need not have been checked.
double UnpackedBytes(const v1::PackedImages& packed);

class ImagePacker {
 public:
  explicit ImagePacker(std::vector<v1::ImageColumn> columns = {})
      : columns_(std::move(columns)), carried_(columns_.size()) {}

  // Returns the host batch's other columns. One that does not fit its description stays among
  // them, for the table to refuse.
  Batch Pack(const Batch& frames, int64_t lanes, PackedImageList& packed);

 private:
  std::vector<v1::ImageColumn> columns_;
  // By column: each lane's newest stack.
  std::vector<std::vector<std::byte>> carried_;
};

class ImageUnpacker {
 public:
  // Checks `packed`, which came from the network, and adds its columns to the host batch `rest`.
  StatusOr<Batch> Unpack(Batch rest, int64_t lanes, const PackedImageList& packed);

  // All that it remembers. By name: a batch whose only column has each lane's newest stack.
  std::map<std::string, Batch>& carried() { return carried_; }
  const std::map<std::string, Batch>& carried() const { return carried_; }

 private:
  std::map<std::string, Batch> carried_;
};

}  // namespace forebay
