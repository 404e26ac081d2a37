#pragma once

namespace forebay {

// The top CMakeLists.txt reads the project's version from here.
inline constexpr char kVersion[] = "0.1.0";

}  // namespace forebay
