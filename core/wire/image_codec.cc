#include "core/wire/image_codec.h"

#include <algorithm>

#include "core/util/text.h"
#include "core/wire/codec.h"

namespace forebay {
namespace {

// Packs all but the column's description. `frames` and `carried` are planar.
void PackColumn(const Batch& frames, const ImageLayout& layout, int64_t lanes,
                const std::vector<std::byte>& carried, v1::PackedImages& packed) {
  const int64_t bytes = layout.image.bytes();
  std::vector<Image> old(carried.size() / bytes);
  for (int64_t i = 0; i < std::ssize(old); ++i) old[i] = {&carried[i * bytes], -1 - i};
  std::vector<Image> all(frames.rows() * layout.per_row());
  const auto row_at = [&](int64_t row) {
    return std::span(all).subspan(row * layout.per_row(), layout.per_row());
  };
  v1::Tensor& tensor = *packed.mutable_images()->add_columns();
  int64_t count = 0;
  for (int64_t row = 0; row < frames.rows(); ++row) {
    std::span<const Image> before;
    if (row >= lanes) {
      before = row_at(row - lanes).last(layout.stack);
    } else if (!old.empty()) {
      before = std::span(old).subspan(row * layout.stack, layout.stack);
    }
    const std::span images = row_at(row);
    layout.Locate(frames, row, images);
    for (int64_t i = 0; i < layout.per_row(); ++i) {
      const std::optional<int64_t> equal = FindEqualImage(layout, before, images, i);
      if (!equal)
        tensor.mutable_data()->append(reinterpret_cast<const char*>(images[i].data), bytes);
      images[i].id = equal ? *equal : count++;
      packed.add_sources(static_cast<int32_t>(images[i].id));
    }
  }
  packed.mutable_images()->add_shape(count);
  tensor.set_name(layout.image.name);
  tensor.set_dtype(static_cast<v1::DType>(layout.image.dtype));
  for (const int64_t axis : layout.image.ShapeIn({count})) tensor.add_shape(axis);
}

// One packed column, checked but for the values of its sources.
struct PackedColumn {
  const v1::PackedImages* message;
  Batch images;
  // Of the stacks that the message stands for: the column, and its next/ column if it has one.
  SchemaPtr schema;
};

StatusOr<PackedColumn> CheckPacked(const v1::PackedImages& packed, int64_t rows) {
  FOREBAY_ASSIGN(Batch images, DecodeBatch(packed.images(), nullptr));
  const int64_t stack = packed.column().stack();
  if (stack < 1 || stack > kMaxFrameStack) {
    return Invalid("stack is {}; it must be from 1 to {}", stack, kMaxFrameStack);
  }
  if (images.shape().size() != 1 || images.schema().size() != 1 ||
      !images.Has(packed.column().name()) || images.schema().row_bytes() == 0) {
    return Invalid("they must be one column of that name, in a batch of one axis");
  }
  Column stacks = images.schema()[0];
  const int64_t axis = packed.axis();
  if (axis < 0 || axis > std::ssize(stacks.shape) - (packed.concatenated() ? 1 : 0)) {
    return Invalid("there is no axis {} for images of {}", axis, stacks.TypeText());
  }
  if (packed.concatenated()) {
    stacks.shape[axis] *= stack;
  } else if (stack > 1) {
    stacks.shape.insert(stacks.shape.begin() + axis, stack);
  }
  std::vector<Column> columns(packed.has_twin() ? 2 : 1, stacks);
  if (packed.has_twin()) columns[1].name.insert(0, "next/");
  const int64_t sources = rows * stack * std::ssize(columns);
  if (packed.sources_size() != sources) {
    return Invalid("there are {} sources, not {}", packed.sources_size(), sources);
  }
  FOREBAY_ASSIGN(SchemaPtr schema, Schema::Create(std::move(columns)));
  return PackedColumn{&packed, std::move(images), std::move(schema)};
}

// Replaces `carried` with the newest stacks.
StatusOr<Batch> UnpackColumn(const PackedColumn& column, const Shape& shape, int64_t lanes,
                             Batch& carried) {
  const v1::PackedImages& packed = *column.message;
  const Batch& images = column.images;
  FOREBAY_ASSIGN(Batch stacks, Batch::Allocate(column.schema, shape));
  const ImageLayout layout =
      ImageLayout::Along(stacks.schema(), stacks.schema().Find(packed.column().name()).value(),
                         packed.column().stack(), packed.axis());
  const Column& newest = stacks.schema()[layout.next_column.value_or(layout.column)];
  const bool has_old = carried.schema().size() == 1 && carried.schema()[0] == newest;
  const int64_t old_count = has_old ? carried.rows() * layout.stack : 0;
  const int64_t bytes = layout.image.bytes();
  FOREBAY_ASSIGN(const Batch old, has_old ? layout.Planar(carried) : Batch());
  // Interleaved stacks are put together here first.
  std::vector<std::byte> planar(layout.interleaved() && stacks.rows() > 0 ? newest.bytes() : 0);
  auto next_source = packed.sources().begin();
  for (int64_t row = 0; row < stacks.rows(); ++row) {
    for (int64_t i = 0; i < layout.per_row(); ++i) {
      const int64_t source = *next_source++;
      if (source < -old_count || source >= images.rows()) {
        return Invalid("there is no source {}", source);
      }
      std::byte* const stack =
          stacks.data(i < layout.stack ? layout.column : layout.next_column.value_or(0)) +
          row * layout.stack * bytes;
      std::copy_n(
          source < 0 ? old.data(0) + (-1 - source) * bytes : images.data(0) + source * bytes, bytes,
          (planar.empty() ? stack : planar.data()) + i % layout.stack * bytes);
      if (!planar.empty() && (i + 1) % layout.stack == 0) {
        Interleave(layout.interleaving, planar.data(), stack);
      }
    }
  }
  const int64_t kept = std::min(lanes, stacks.rows());
  carried =
      stacks.Rows(stacks.rows() - kept, kept).Select([&](const Column& c) { return c == newest; });
  return stacks;
}

Status WithinColumn(const v1::PackedImages& packed, const Status& error) {
  return Within("the packed images of " + Quote(packed.column().name()), error);
}

}  // namespace

std::vector<v1::ImageColumn> ImageColumnsOf(const v1::TableOptions& options) {
  std::vector<v1::ImageColumn> columns;
  for (const std::string& name : options.frame_columns()) {
    columns.emplace_back().set_name(name);
    columns.back().set_stack(options.frame_stack());
  }
  return columns;
}

double UnpackedBytes(const v1::PackedImages& packed) {
  if (packed.images().columns().empty()) return 0;
  const v1::Tensor& images = packed.images().columns(0);
  if (images.shape().empty() || !IsDType(images.dtype())) return 0;
  const Shape shape(images.shape().begin() + 1, images.shape().end());
  return static_cast<double>(packed.sources_size()) *
         static_cast<double>(CountElements(shape).value_or(0) *
                             SizeOf(static_cast<DType>(images.dtype())));
}

Batch ImagePacker::Pack(const Batch& frames, int64_t lanes, PackedImageList& packed) {
  Batch rest = frames;
  for (size_t i = 0; i < columns_.size() && frames.rows() >= lanes; ++i) {
    const StatusOr<ImageLayout> layout =
        ImageLayout::Find(rest.schema(), columns_[i].name(), columns_[i].stack());
    if (!layout.ok()) continue;
    const StatusOr<Batch> planar = layout->Planar(rest);
    // With no memory for that, the column travels whole, and both ends remember what they did.
    if (!planar.ok()) continue;
    v1::PackedImages& message = *packed.Add();
    *message.mutable_column() = columns_[i];
    message.set_has_twin(layout->next_column.has_value());
    message.set_axis(static_cast<int32_t>(layout->axis));
    message.set_concatenated(layout->concatenated);
    PackColumn(*planar, *layout, lanes, carried_[i], message);
    const size_t newest = layout->next_column.value_or(layout->column);
    const std::byte* const end = planar->data(newest) + planar->bytes(newest);
    carried_[i].assign(end - lanes * rest.schema()[newest].bytes(), end);
    rest = rest.Select([&](const Column& c) { return !layout->Covers(c); });
  }
  return rest;
}

StatusOr<Batch> ImageUnpacker::Unpack(Batch rest, int64_t lanes, const PackedImageList& packed) {
  if (packed.empty()) return rest;
  // A small message can stand for gigabytes, so the whole is checked before any part is allocated.
  std::vector<PackedColumn> checked;
  std::vector<Column> columns = rest.schema().columns();
  for (const v1::PackedImages& message : packed) {
    StatusOr<PackedColumn> column = CheckPacked(message, rest.rows());
    if (!column.ok()) return WithinColumn(message, column.status());
    const std::vector<Column>& stacks = checked.emplace_back(*std::move(column)).schema->columns();
    columns.insert(columns.end(), stacks.begin(), stacks.end());
  }
  FOREBAY_ASSIGN(SchemaPtr schema, Schema::Create(std::move(columns)));
  FOREBAY_TRY(CheckFitsMessage(rest.rows(), schema->row_bytes()));

  std::vector<Buffer> buffers(schema->size());
  const auto adopt = [&](const Batch& part) {
    for (size_t i = 0; i < part.schema().size(); ++i)
      buffers[schema->Find(part.schema()[i].name).value()] = part.buffer(i);
  };
  adopt(rest);
  for (const PackedColumn& column : checked) {
    const StatusOr<Batch> stacks =
        UnpackColumn(column, rest.shape(), lanes, carried_[column.message->column().name()]);
    if (!stacks.ok()) return WithinColumn(*column.message, stacks.status());
    adopt(*stacks);
  }
  return Batch(std::move(schema), rest.shape(), std::move(buffers));
}

}  // namespace forebay
