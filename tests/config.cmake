target_sources(unit_tests PRIVATE server/config_file_test.cc)
