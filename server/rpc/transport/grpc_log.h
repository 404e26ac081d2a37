#pragma once

namespace forebay::server {

// Sends gRPC's own messages, such as one for each failed TLS handshake, through core/util/log.h.
// Its threads would otherwise block on a standard error that nobody reads. For the whole process.
void CaptureGrpcLog();

}  // namespace forebay::server
