#pragma once

#include "core/net/connection.h"
#include "worker/supervisor.h"

namespace forebay {

// Has the collector keep positions for workers of these identities. The result tells the daemon how
// one ended, from any thread. Only a parent can know the signal that killed a worker.
StatusOr<ExitListener> Enrol(const std::string& server, const std::string& collector,
                             const Wait& wait, const std::vector<std::string>& identities,
                             const ConnectionOptions& connection = {}, bool for_evaluation = false);

// The same for the processes of `options`, whose `on_exit` it sets.
Status Enrol(const std::string& server, const std::string& collector, const Wait& wait,
             SupervisorOptions& options, const ConnectionOptions& connection = {},
             bool for_evaluation = false);

}  // namespace forebay
