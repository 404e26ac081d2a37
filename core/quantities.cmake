# How options may be written, for the config file and for Python's keywords alike.
target_sources(forebay_core PRIVATE
  "${CMAKE_CURRENT_LIST_DIR}/option_names.cc" "${CMAKE_CURRENT_LIST_DIR}/option_values.cc"
  "${CMAKE_CURRENT_LIST_DIR}/quantities.cc")
target_link_libraries(forebay_core PRIVATE absl::strings absl::time)
target_sources(forebay_server_logic PRIVATE "${PROJECT_SOURCE_DIR}/server/config_syntax.cc")
target_link_libraries(forebay_server_logic PRIVATE absl::strings)
