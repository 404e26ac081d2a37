# Only messages are generated. The transport reads the service's descriptor at run time, which
# keeps gRPC's headers out of all but two source files.
set(generated "${PROJECT_BINARY_DIR}/generated")
file(MAKE_DIRECTORY "${generated}")
file(GLOB protos CONFIGURE_DEPENDS forebay/v1/*.proto)
foreach(proto IN LISTS protos)
  get_filename_component(stem "${proto}" NAME_WE)
  list(APPEND outputs "${generated}/forebay/v1/${stem}.pb.cc" "${generated}/forebay/v1/${stem}.pb.h")
endforeach()
add_custom_command(
  OUTPUT ${outputs}
  COMMAND protobuf::protoc --cpp_out "${generated}" -I "${CMAKE_CURRENT_SOURCE_DIR}" ${protos}
  DEPENDS ${protos})
add_custom_target(forebay_generated DEPENDS ${outputs})

add_library(forebay_proto STATIC ${outputs})
add_dependencies(forebay_proto forebay_generated)
# Generated files reuse the names of their statics.
set_target_properties(forebay_proto PROPERTIES UNITY_BUILD OFF)
target_include_directories(forebay_proto SYSTEM PUBLIC "$<BUILD_INTERFACE:${generated}>")
target_link_libraries(forebay_proto PUBLIC protobuf::libprotobuf)
