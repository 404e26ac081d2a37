#include "core/images.h"

#include <algorithm>
#include <cstring>

#include "core/text.h"

namespace forebay {

StatusOr<ImageLayout> ImageLayout::Find(const Schema& schema, const std::string& name,
                                        int64_t stack) {
  const std::optional<size_t> index = schema.Find(name);
  if (!index) {
    return Invalid(
        "frame_stack is for the column {}, but there are only {}; name the images in "
        "frame_columns",
        Quote(name), Abridge(QuoteAll(schema.Names()), 1000));
  }
  const Column& column = schema[*index];
  if (stack < 1 || column.bytes() == 0 ||
      (stack > 1 && (column.shape.empty() || column.shape[0] != stack))) {
    return Invalid("frame_stack is {}, but column {} is {}; its first axis must hold the images",
                   stack, Quote(name), column.TypeText());
  }
  ImageLayout layout = {column, stack, *index, schema.Find("next/" + name)};
  if (stack > 1) layout.image.shape.erase(layout.image.shape.begin());
  if (layout.twin && schema[*layout.twin].TypeText() != column.TypeText()) layout.twin.reset();
  return layout;
}

void ImageLayout::Locate(const Batch& batch, int64_t row, std::span<Image> images) const {
  const int64_t bytes = image.bytes();
  for (int64_t i = 0; i < stack; ++i) {
    const int64_t offset = (row * stack + i) * bytes;
    images[i].data = batch.data(column) + offset;
    if (twin) images[stack + i].data = batch.data(*twin) + offset;
  }
}

std::optional<int64_t> FindEqualImage(const ImageLayout& layout, std::span<const Image> before,
                                      std::span<const Image> row, int64_t index) {
  const int64_t bytes = layout.image.bytes();
  const auto equal = [&](const Image& other) {
    return std::memcmp(other.data, row[index].data, bytes) == 0;
  };
  // A step begins with the stack that the last one ended with, and moves it along by one.
  const bool in_twin = index >= layout.stack;
  const std::span<const Image> earlier = in_twin ? row.first(layout.stack) : before;
  const int64_t usual = index % layout.stack + (in_twin || !layout.twin ? 1 : 0);
  if (usual < std::ssize(earlier) && equal(earlier[usual])) return earlier[usual].id;
  for (const std::span<const Image> images : {row.first(index), before}) {
    const auto found = std::find_if(images.rbegin(), images.rend(), equal);
    if (found != images.rend()) return found->id;
  }
  return std::nullopt;
}

}  // namespace forebay
