#include "cli/commands.h"
#include "cli/status_text.h"
#include "client/client.h"

namespace forebay::cli {

Status TakeCheckpoint(const CheckpointFlags& flags) {
  FOREBAY_ASSIGN(const Client client,
                 Client::Connect(flags.server, {.transport = TransportChoice::kGrpc,
                                                .connection = flags.connection}));
  FOREBAY_ASSIGN(const v1::CheckpointInfo checkpoint, client.Checkpoint({flags.timeout}));
  fmt::print("{}\n", CheckpointText(checkpoint));
  return OkStatus();
}

}  // namespace forebay::cli
