#pragma once

#include "server/catalog.h"
#include "server/checkpoint/file.h"

namespace forebay::server {

struct RestoreOptions {
  // For restore_device, and for the devices of the tables that they declare.
  v1::ServerOptions server;
  // Whether the daemon may have gone on after this checkpoint.
  bool crashed = true;
  // The manifest's. Null if that is lost.
  const v1::Reservations* reservations = nullptr;
  // From the file's name, if it is to be checked.
  std::optional<int64_t> number;
};

// Fills an empty catalog, and returns the time that the checkpoint shows. Damage is kDataLoss.
// After any error the catalog is empty again.
StatusOr<double> RestoreCheckpoint(const File& file, const RestoreOptions& options,
                                   Catalog& catalog);

}  // namespace forebay::server
