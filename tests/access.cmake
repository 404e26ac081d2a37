# Tokens, TLS, sockets, the transport's limits and the ends of checkpoints that users see.
target_sources(e2e_tests PRIVATE
  e2e/access_support.cc e2e/access_test.cc e2e/limits_test.cc e2e/reporting_test.cc
  e2e/sockets_test.cc e2e/tls_test.cc
  "${PROJECT_SOURCE_DIR}/cli/status_text.cc" "${PROJECT_SOURCE_DIR}/server/metrics/families.cc")
target_link_libraries(e2e_tests PRIVATE prometheus-cpp::core)
