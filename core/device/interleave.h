#pragma once

#include <cstddef>
#include <cstdint>

// Moves one stack of images between two orders, on the host. In the planar order each image is
// whole. In the interleaved order the images take turns, a piece each, as the channels of a pixel
// do.
namespace forebay {

struct Interleaving {
  int64_t images = 1;
  // In each image.
  int64_t pieces = 1;
  int64_t piece_bytes = 0;
};

// The two ends do not overlap.
void Interleave(const Interleaving& how, const std::byte* planar, std::byte* interleaved);
void Deinterleave(const Interleaving& how, const std::byte* interleaved, std::byte* planar);

}  // namespace forebay
