#include "server/rpc/transport/grpc_log.h"

#include <grpc/support/log.h>
#include <grpcpp/version_info.h>

#include "core/util/log.h"
#include "fmt/format.h"

namespace forebay::server {

void CaptureGrpcLog() {
  // Later releases log through Abseil, and have no such hook.
#if GRPC_CPP_VERSION_MAJOR == 1 && GRPC_CPP_VERSION_MINOR < 65
  gpr_set_log_function([](gpr_log_func_args* entry) {
    LogWarning(fmt::format("gRPC, {}:{}: {}", entry->file, entry->line, entry->message));
    // gRPC aborts next.
    if (std::string_view(entry->message).starts_with("assertion failed")) FlushLog();
  });
#endif
}

}  // namespace forebay::server
