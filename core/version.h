#pragma once

namespace forebay {

// The top CMakeLists.txt reads the project's version from here.
inline constexpr char kVersion[] = "0.2.0";
// The oldest version whose tables and collectors this client can use.
inline constexpr char kOldestDaemon[] = "0.2.0";

}  // namespace forebay
