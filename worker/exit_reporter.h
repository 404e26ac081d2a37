#pragma once

#include "worker/supervisor.h"

namespace forebay {

// Checks that the daemon has the collector, and returns a supervisor's `on_exit` that tells it how
// each process ended. Only a parent can know the signal that killed a worker.
StatusOr<std::function<void(const WorkerExit&)>> ConnectExitReporter(const std::string& server,
                                                                     const std::string& collector,
                                                                     const Wait& wait);

}  // namespace forebay
