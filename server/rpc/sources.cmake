# The transport: all that stands between a socket and a handler.
target_sources(forebay_server PRIVATE rpc/grpc_call.cc rpc/transport.cc)
