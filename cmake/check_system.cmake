# Says how to install what is missing, before a package's own CMake files fail in their own words.
# They cannot be caught, so they are tried in another process.
function(forebay_check_system)
  if(FOREBAY_SYSTEM_CHECKED)
    return()
  endif()
  set(flags)
  foreach(name CMAKE_C_COMPILER CMAKE_CXX_COMPILER CMAKE_MAKE_PROGRAM CMAKE_PREFIX_PATH
               CMAKE_TOOLCHAIN_FILE FOREBAY_PYTHON Python_EXECUTABLE)
    string(APPEND flags "if(NOT [[${${name}}]] STREQUAL \"\")\n"
                        "  set(${name} [[${${name}}]] CACHE STRING \"\")\nendif()\n")
  endforeach()
  get_cmake_property(cached CACHE_VARIABLES)
  list(FILTER cached INCLUDE REGEX "_(DIR|ROOT)$")
  foreach(name IN LISTS cached)
    string(APPEND flags "set(${name} [[${${name}}]] CACHE PATH \"\")\n")
  endforeach()
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/probe")
  file(REMOVE_RECURSE "${folder}")
  file(WRITE "${folder}/flags.cmake" "${flags}")
  execute_process(
    COMMAND "${CMAKE_COMMAND}" -G "${CMAKE_GENERATOR}" -C "${folder}/flags.cmake"
            -S "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/probe" -B "${folder}"
    RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE reason)
  if(NOT failed)
    set(FOREBAY_SYSTEM_CHECKED ON CACHE INTERNAL "")
    return()
  endif()
  file(STRINGS "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/debian-packages.txt" packages REGEX "^[^#]")
  if(FOREBAY_PYTHON)
    list(APPEND packages python3-dev)
  endif()
  list(JOIN packages " " packages)
  message(NOTICE "${reason}")
  # CMake does not wrap a line that begins with a space.
  message(FATAL_ERROR "Forebay cannot be built: a library or a compiler is missing, as said above. "
                      "On Debian or Ubuntu, this installs all that it needs:\n"
                      "  sudo apt-get install ${packages}\n")
endfunction()
