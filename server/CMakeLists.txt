# The logic, which knows nothing of gRPC, threads or the wall clock.
add_library(forebay_server_logic STATIC
  casts.cc catalog.cc config_file.cc memory_budget.cc options.cc scheduler.cc
  collector/assembly.cc collector/async_batch_mode.cc collector/async_table_mode.cc
  collector/collector.cc collector/dispatcher.cc collector/evaluation.cc collector/ledger.cc
  collector/roster.cc collector/round.cc collector/step_queue.cc collector/sync_mode.cc
  collector/worker_messages.cc
  replay/contents.cc replay/draw.cc replay/image_ring.cc replay/ingest.cc replay/links.cc
  replay/plan.cc replay/query.cc replay/rate_limiter.cc replay/reader.cc replay/sampler.cc
  replay/selector.cc replay/starts.cc replay/storage.cc replay/sum_tree.cc replay/table.cc
  sharing/lease.cc sharing/ring.cc sharing/shipment.cc)
target_link_libraries(forebay_server_logic
  PUBLIC forebay_core absl::flat_hash_map
  PRIVATE tomlplusplus::tomlplusplus)

add_library(forebay_server STATIC
  daemon.cc port_check.cc metrics/exporter.cc metrics/families.cc
  rpc/collector_handlers.cc rpc/lease_handlers.cc rpc/sample_handlers.cc
  rpc/table_handlers.cc rpc/worker_handlers.cc)
target_link_libraries(forebay_server
  PUBLIC forebay_server_logic
  PRIVATE gRPC::grpc++ gRPC::grpc++_reflection prometheus-cpp::pull)
include(rpc/sources.cmake)
