#pragma once

#include "core/net/connection.h"
#include "worker/supervisor.h"

namespace forebay {

// Has the collector keep positions for the processes of `options`, and sets its `on_exit` to tell
// the daemon how each ended. Only a parent can know the signal that killed a worker.
Status Enrol(const std::string& server, const std::string& collector, const Wait& wait,
             SupervisorOptions& options, const ConnectionOptions& connection = {});

}  // namespace forebay
