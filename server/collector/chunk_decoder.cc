#include "server/collector/chunk_decoder.h"

#include "core/util/text.h"
#include "server/collector/worker_messages.h"
#include "server/replay/table.h"

namespace forebay::server {

StatusOr<DecodedChunks> ChunkDecoder::Decode(const v1::Progress& progress,
                                             const std::shared_ptr<const void>& owner) const {
  DecodedChunks decoded = {.images = images};
  for (const v1::Chunk& message : progress.chunks()) {
    FOREBAY_ASSIGN(Chunk chunk,
                   DecodeChunk(message, owner, layout, newest_version, decoded.images));
    decoded.sent_schemas.push_back(chunk.frames.shared_schema());
    FOREBAY_ASSIGN(chunk.frames, casts->Inward(chunk.frames));
    // Only as a check: a value that a table refused later would cost every worker's frames.
    for (const auto& [table, its_casts] : table_casts) {
      if (const Status fits = its_casts->Inward(chunk.frames).status(); !fits.ok())
        return Within("table " + Quote(table), NothingWritten(fits));
    }
    decoded.chunks.push_back(std::move(chunk));
  }
  return decoded;
}

}  // namespace forebay::server
