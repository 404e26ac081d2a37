# It uses no GPU, and CUDA's runtime would take room in the GPU check.
add_executable(forebay_bench_ceilings
  ceilings/loops.cc ceilings/main.cc ceilings/stream.cc ../core/device/no_cuda.cc)
target_link_libraries(forebay_bench_ceilings PRIVATE forebay_worker_logic absl::synchronization gRPC::grpc++)

add_executable(forebay_bench_soak soak.cc)
target_compile_definitions(forebay_bench_soak PRIVATE FOREBAY_PROGRAM="$<TARGET_FILE:forebay>")
target_link_libraries(forebay_bench_soak PRIVATE forebay_client forebay_worker forebay_cuda CLI11::CLI11)
add_dependencies(forebay_bench_soak forebay)

add_executable(forebay_bench_sampling sampling.cc)
target_link_libraries(forebay_bench_sampling PRIVATE forebay_server_logic forebay_cuda)

add_executable(forebay_bench_gpu_storage gpu_storage.cc)
target_link_libraries(forebay_bench_gpu_storage PRIVATE forebay_server_logic forebay_cuda)
