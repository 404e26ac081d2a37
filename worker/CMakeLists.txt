add_library(forebay_dense_baseline OBJECT policies/dense.cc)
target_compile_definitions(forebay_dense_baseline PRIVATE FOREBAY_DENSE=DenseBaseline)
set(dense_variants forebay_dense_baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_library(forebay_dense_avx2 OBJECT policies/dense.cc)
  # Renaming Eigen's namespace keeps the linker from giving AVX2 templates to other callers.
  target_compile_definitions(forebay_dense_avx2 PRIVATE FOREBAY_DENSE=DenseAvx2 Eigen=EigenAvx2)
  target_compile_options(forebay_dense_avx2 PRIVATE -mavx2 -mfma)
  list(APPEND dense_variants forebay_dense_avx2)
endif()

# All but the connection to the daemon.
add_library(forebay_worker_logic STATIC
  action_mask.cc actions.cc backlog.cc evaluate.cc step_delay.cc step_frames.cc step_outbox.cc
  stepper.cc supervisor.cc warm_up.cc
  envs/plugin.cc envs/registry.cc policies/heads.cc policies/mlp.cc policies/network.cc)
target_link_libraries(forebay_worker_logic PUBLIC forebay_core PRIVATE ${CMAKE_DL_LIBS})
# Fused multiply-adds would make the envs' dynamics differ from Gymnasium's on some processors.
target_compile_options(forebay_worker_logic PRIVATE -ffp-contract=off)
foreach(variant IN LISTS dense_variants)
  target_link_libraries(${variant} PRIVATE forebay_options Eigen3::Eigen)
  target_compile_options(${variant} PRIVATE -O3)
  target_sources(forebay_worker_logic PRIVATE $<TARGET_OBJECTS:${variant}>)
endforeach()

add_library(forebay_worker STATIC enrolment.cc gpu_sender.cc link.cc worker.cc)
target_link_libraries(forebay_worker PUBLIC forebay_worker_logic forebay_net)
