#include "tests/support/checkpoints.h"

#include <fcntl.h>

#include <fstream>
#include <sstream>

#include "forebay/v1/checkpoint.pb.h"
#include "server/checkpoint/restore.h"
#include "server/checkpoint/save.h"

namespace forebay::server {

File ScratchFile(const std::string& content) {
  const TempFolder folder;
  return Must(File::Open(folder.Write("checkpoint", content), O_RDWR));
}

std::string ContentOf(const std::string& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

File CheckpointOf(Catalog& catalog, const std::function<void()>& between, int64_t buffer_bytes) {
  File file = ScratchFile();
  const auto after_turn = [&](Duration /*held*/) {
    catalog.domain()->scheduler().RunDue();
    if (between) between();
  };
  Must(SaveCheckpoint(catalog, {after_turn, buffer_bytes}, file));
  return file;
}

void RestoreInto(Catalog& catalog, const File& checkpoint, bool crashed,
                 const std::string& server_options) {
  v1::Reservations reservations;
  catalog.id_allocator().Save(reservations);
  catalog.Clear();
  Must(RestoreCheckpoint(
      checkpoint, {Proto<v1::ServerOptions>(server_options), crashed, &reservations}, catalog));
}

}  // namespace forebay::server
