#pragma once

#include <optional>
#include <span>
#include <string>

#include "core/batch.h"

// Finds the repeated images in stacked observations, for the wire and for tables alike.
namespace forebay {

inline constexpr int kMaxFrameStack = 64;

struct Image {
  const std::byte* data = nullptr;
  // Where it is kept. The numbering is the caller's.
  int64_t id = 0;
};

// Where a column's images, and its twin's, are in a schema.
struct ImageLayout {
  // Fails unless the column's first axis is `stack` long, or `stack` is 1.
  static StatusOr<ImageLayout> Find(const Schema& schema, const std::string& name, int64_t stack);

  int64_t per_row() const { return twin ? 2 * stack : stack; }
  bool Covers(const Column& other) const {
    return other.name == image.name || (twin && other.name == "next/" + image.name);
  }
  // Points `images`, of which there are per_row(), at a host batch's row.
  void Locate(const Batch& batch, int64_t row, std::span<Image> images) const;

  // One image, under the column's name.
  Column image;
  int64_t stack = 1;
  size_t column = 0;
  std::optional<size_t> twin;
};

// The id of an image that equals row[index], from earlier in `row` or from `before`, which is
// empty or the newest stack of the step before. It compares bytes, so it assumes nothing of how an
// env stacks or pads; the usual overlap only decides where it looks first.
std::optional<int64_t> FindEqualImage(const ImageLayout& layout, std::span<const Image> before,
                                      std::span<const Image> row, int64_t index);

}  // namespace forebay
