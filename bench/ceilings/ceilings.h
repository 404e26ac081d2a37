#pragma once

#include "core/util/status.h"

// What the machine can do with Forebay out of the way. Each runs for `seconds`.
namespace forebay {

// Frames a second of `count` loops of CartPole under the built-in MLP, which record and send
// nothing.
StatusOr<double> BareLoops(double seconds, int count);

// Bytes a second of a gRPC stream between two processes on loopback, in protobuf messages of 1 MiB.
// It forks, so call it before any thread starts.
StatusOr<double> BareStream(double seconds);

}  // namespace forebay
