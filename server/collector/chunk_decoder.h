#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "server/casts.h"
#include "server/collector/worker.h"
#include "server/sharing/write_block.h"

namespace forebay::server {

// The chunks of one Progress, ready for the worker's queue.
struct DecodedChunks {
  std::vector<Chunk> chunks;
  // By chunk, its columns before the collector's casts.
  std::vector<SchemaPtr> sent_schemas;
  // Takes the place of the session's, if the chunks are accepted.
  ImageUnpacker images;
};

// All work on the bytes of a worker's message: checking, unpacking and casting. A collector makes
// one for each message, with copies of what it needs, so that it can run outside the domain.
struct ChunkDecoder {
  // The chunks are views that keep `owner` alive.
  StatusOr<DecodedChunks> Decode(const v1::Progress& progress,
                                 const std::shared_ptr<const void>& owner) const;

  EnvLayout layout;
  int64_t newest_version;
  ImageUnpacker images;
  std::shared_ptr<const Casts> casts;
  // Those of the collector's tables that have transforms, with their names.
  std::vector<std::pair<std::string, std::shared_ptr<const Casts>>> table_casts;
  // The one that the worker was last given for its columns on a GPU, or null.
  std::shared_ptr<const WriteBlock> block;
};

}  // namespace forebay::server
