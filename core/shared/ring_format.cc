#include "core/shared/ring_format.h"

#include "core/data/columns.h"

namespace forebay {

static_assert(std::atomic<uint32_t>::is_always_lock_free, "two processes share them");

BlockLayout::BlockLayout(SchemaPtr schema, Shape shape)
    : schema_(std::move(schema)), shape_(std::move(shape)) {
  for (const int64_t axis : shape_) rows_ *= axis;
  offsets_.reserve(schema_->size() + 1);
  for (size_t i = 0; i < schema_->size(); ++i)
    offsets_.push_back(offsets_.back() + RoundUp(bytes(i), kAlignment));
}

Batch BlockLayout::View(const Buffer& block, int64_t index, Place place, const Buffer& keys) const {
  std::vector<Buffer> columns;
  columns.reserve(schema_->size());
  for (size_t i = 0; i < schema_->size(); ++i) {
    columns.emplace_back(block, block.get() + index * bytes() + offsets_[i]);
  }
  if (place.device.is_cuda()) {
    if (const std::optional<size_t> key = schema_->Find(column::kKey)) {
      columns[*key] = Buffer(keys, keys.get() + index * bytes(*key));
    }
  }
  return {schema_, shape_, std::move(columns), place};
}

}  // namespace forebay
