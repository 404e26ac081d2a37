#include "core/device/interleave.h"

#include <cstring>

namespace forebay {
namespace {

// A size of 0 is known only at run time. With both known, the compiler vectorizes the loop.
template <bool kToPlanar, int64_t kPieceBytes, int64_t kImages>
void MovePieces(const Interleaving& how, const std::byte* __restrict from,
                std::byte* __restrict to) {
  const int64_t bytes = kPieceBytes > 0 ? kPieceBytes : how.piece_bytes;
  const int64_t images = kImages > 0 ? kImages : how.images;
  const int64_t pieces = how.pieces;
  for (int64_t piece = 0; piece < pieces; ++piece) {
    for (int64_t image = 0; image < images; ++image) {
      const int64_t planar = (image * pieces + piece) * bytes;
      const int64_t interleaved = (piece * images + image) * bytes;
      std::memcpy(to + (kToPlanar ? planar : interleaved),
                  from + (kToPlanar ? interleaved : planar), bytes);
    }
  }
}

template <bool kToPlanar, int64_t kPieceBytes>
auto* PieceMoverOfSize(int64_t images) {
  return images == 4 ? MovePieces<kToPlanar, kPieceBytes, 4>
                     : MovePieces<kToPlanar, kPieceBytes, 0>;
}

// The usual pieces are a gray or an RGB pixel, of bytes or of floats.
template <bool kToPlanar>
auto* PieceMoverFor(const Interleaving& how) {
  switch (how.piece_bytes) {
    case 1:
      return PieceMoverOfSize<kToPlanar, 1>(how.images);
    case 2:
      return PieceMoverOfSize<kToPlanar, 2>(how.images);
    case 3:
      return PieceMoverOfSize<kToPlanar, 3>(how.images);
    case 4:
      return PieceMoverOfSize<kToPlanar, 4>(how.images);
    case 12:
      return PieceMoverOfSize<kToPlanar, 12>(how.images);
    default:
      return MovePieces<kToPlanar, 0, 0>;
  }
}

}  // namespace

void Interleave(const Interleaving& how, const std::byte* planar, std::byte* interleaved) {
  PieceMoverFor<false>(how)(how, planar, interleaved);
}

void Deinterleave(const Interleaving& how, const std::byte* interleaved, std::byte* planar) {
  PieceMoverFor<true>(how)(how, interleaved, planar);
}

}  // namespace forebay
