#pragma once

#include <new>
#include <type_traits>

#include "core/util/status.h"

namespace forebay {

// Returns what `work` returns, a Status or a StatusOr, or an error if the allocator refuses it
// memory. For work whose size a caller chooses, and that changes nothing before it has allocated.
template <typename Work>
std::invoke_result_t<Work> UnlessOutOfMemory(Work&& work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(
        "the system refused the daemon the memory for this call; ask for less at once");
  }
}

}  // namespace forebay
