add_executable(forebay_bench native_ingest.cc)
target_compile_definitions(forebay_bench PRIVATE FOREBAY_PROGRAM="$<TARGET_FILE:forebay>")
target_link_libraries(forebay_bench PRIVATE forebay_client forebay_worker forebay_cuda)
add_dependencies(forebay_bench forebay)
