add_library(gridworld MODULE gridworld.c)
target_include_directories(gridworld PRIVATE "${PROJECT_SOURCE_DIR}/worker/envs")
target_link_libraries(gridworld PRIVATE forebay_options)
set_target_properties(gridworld PROPERTIES PREFIX "")

add_executable(forebay_example_trainer trainer.cc)
target_link_libraries(forebay_example_trainer PRIVATE forebay_client forebay_cuda)
