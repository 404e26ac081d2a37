# The logic, which knows nothing of gRPC, threads or the wall clock.
add_library(forebay_server_logic STATIC
  casts.cc catalog.cc config_file.cc config_syntax.cc memory_budget.cc id_allocator.cc options.cc
  request_dedup_cache.cc scheduler.cc rpc/network_options.cc
  collector/assembly.cc collector/async_batch_mode.cc collector/async_table_mode.cc
  collector/collector.cc collector/collector_saving.cc collector/credit_scheduler.cc
  collector/evaluation.cc collector/episode_tracker.cc collector/episode_tracker_saving.cc collector/worker_registry.cc
  collector/worker_registry_positions.cc collector/worker_registry_saving.cc collector/round.cc
  collector/step_queue.cc collector/sync_mode.cc collector/worker_messages.cc
  replay/contents.cc replay/contents_restorer.cc replay/contents_snapshot.cc replay/draw.cc
  replay/image_ring.cc replay/ingest.cc replay/keys.cc replay/links.cc
  replay/declared_tails.cc replay/link_audit.cc replay/observation_hashes.cc replay/tail.cc
  replay/tail_matcher.cc replay/plan.cc
  replay/query.cc replay/rate_limiter.cc replay/reader.cc replay/row_snapshot.cc replay/sampler.cc
  replay/selector.cc replay/slot_columns.cc replay/slice_index.cc replay/storage.cc replay/sum_tree.cc
  replay/table.cc replay/table_saving.cc replay/key_ranges.cc
  replay/holds.cc replay/prefetch_window.cc replay/waiting_line.cc
  catalog_declaring.cc option_changes.cc collector/collector_configuring.cc
  replay/contents_copying.cc replay/table_configuring.cc
  sharing/lease.cc sharing/ring.cc sharing/response_buffer.cc)
target_link_libraries(forebay_server_logic
  PUBLIC forebay_core absl::flat_hash_map
  PRIVATE absl::flat_hash_set absl::strings tomlplusplus::tomlplusplus)
target_include_directories(forebay_server_logic SYSTEM PRIVATE "${XXHASH_INCLUDE_DIR}")

# The state directory, and the handlers: still no gRPC.
add_library(forebay_server_calls STATIC
  checkpoint/checkpointer.cc checkpoint/file.cc checkpoint/manifest.cc checkpoint/records.cc
  checkpoint/restore.cc checkpoint/save.cc checkpoint/state_dir.cc
  rpc/collector_handlers.cc rpc/lease_handlers.cc rpc/sample_handlers.cc rpc/server_handlers.cc
  rpc/table_handlers.cc rpc/worker_handlers.cc rpc/configure_handlers.cc rpc/peer_user.cc)
target_link_libraries(forebay_server_calls PUBLIC forebay_server_logic PRIVATE absl::time)
target_include_directories(forebay_server_calls SYSTEM PRIVATE "${XXHASH_INCLUDE_DIR}")

set(health "${PROJECT_BINARY_DIR}/generated/server/rpc/health.pb")
add_custom_command(
  OUTPUT "${health}.cc" "${health}.h"
  COMMAND protobuf::protoc --cpp_out "${PROJECT_BINARY_DIR}/generated" -I "${PROJECT_SOURCE_DIR}"
          "${CMAKE_CURRENT_SOURCE_DIR}/rpc/health.proto"
  DEPENDS rpc/health.proto)
add_custom_target(forebay_generated_health DEPENDS "${health}.cc" "${health}.h")
add_dependencies(forebay_generated forebay_generated_health)
add_library(forebay_health_proto STATIC "${health}.cc")
set_target_properties(forebay_health_proto PROPERTIES UNITY_BUILD OFF)
target_link_libraries(forebay_health_proto PUBLIC forebay_proto)

add_library(forebay_server STATIC
  daemon.cc port_check.cc metrics/baseline.cc metrics/exporter.cc metrics/families.cc
  rpc/acceptor.cc rpc/access.cc rpc/allowed_users.cc rpc/connection_gate.cc rpc/grpc_call.cc
  rpc/grpc_log.cc rpc/health.cc rpc/listener.cc rpc/reflection.cc rpc/transport.cc)
target_link_libraries(forebay_server
  PUBLIC forebay_server_calls
  PRIVATE forebay_health_proto forebay_pem absl::synchronization gRPC::grpc++ gRPC::grpc++_reflection
          OpenSSL::Crypto prometheus-cpp::pull)
