#pragma once

#include <span>
#include <vector>

#include "server/replay/index/links.h"

// What a checkpoint says of each slot: see docs/checkpoint-format.md. Heaps, lists and sum trees
// follow from it, so how they lie in memory is no part of the format.
namespace forebay::server {

// Those that a table does without are empty.
struct SlotArrayViews {
  std::span<int64_t> keys;
  std::span<Link> links;
  std::span<double> priorities;
  std::span<int32_t> draws_left;
  std::span<Slot> sampler_places;
  std::span<Slot> remover_places;
  std::vector<std::span<int32_t>> image_places;
};

// One row a slot. It owns nothing, and has the links as raw bytes.
Batch ViewOfSlots(const SlotArrayViews& arrays);

// Between rows of such a view and the format's columns. Both are thread-safe.
StatusOr<Batch> SpellLinksOut(const Batch& slots);
StatusOr<Batch> PackLinks(const Batch& saved);

}  // namespace forebay::server
