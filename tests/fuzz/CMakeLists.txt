add_library(fuzz_targets STATIC
  checkpoint_target.cc codec_target.cc handlers_target.cc inputs.cc mutator.cc script.cc stage.cc)
target_link_libraries(fuzz_targets PUBLIC forebay_server_calls PRIVATE absl::strings)
target_compile_definitions(fuzz_targets PRIVATE
  FOREBAY_FUZZ_INPUTS="${CMAKE_CURRENT_SOURCE_DIR}/inputs")

# Compiled everywhere, so that it is linted.
add_library(fuzz_entry_points OBJECT libfuzzer.cc)
target_link_libraries(fuzz_entry_points PUBLIC fuzz_targets)

if(FOREBAY_SANITIZE MATCHES "fuzzer-no-link")
  # Only the product's coverage should guide it.
  target_compile_options(fuzz_targets PRIVATE -fno-sanitize=fuzzer-no-link)
  add_executable(forebay_fuzz)
  target_link_libraries(forebay_fuzz PRIVATE fuzz_entry_points forebay_cuda)
  target_link_options(forebay_fuzz PRIVATE -fsanitize=fuzzer)
endif()
