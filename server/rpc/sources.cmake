# The transport: all that stands between a socket and a handler.
target_sources(forebay_server PRIVATE
  rpc/acceptor.cc rpc/access.cc rpc/front_door.cc rpc/grpc_call.cc rpc/listener.cc
  rpc/reflection.cc rpc/transport.cc)
target_sources(forebay_server_logic PRIVATE rpc/network_options.cc)
target_link_libraries(forebay_server PRIVATE forebay_pem OpenSSL::Crypto)
