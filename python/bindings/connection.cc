#include "python/bindings/connection.h"

namespace forebay::python {
namespace {

template <typename Options, typename Visit>
void ForEachConnectionField(Options& options, Visit visit) {
  visit("reconnect_timeout", options.reconnect_timeout);
  visit("keepalive_timeout", options.keepalive_timeout);
  visit("token", options.token);
  visit("token_file", options.token_file);
  visit("tls", options.tls);
  visit("tls_ca", options.tls_ca);
  visit("tls_cert", options.tls_cert);
  visit("tls_key", options.tls_key);
  visit("tls_server_name", options.tls_server_name);
  visit("insecure", options.insecure);
}

}  // namespace

ConnectionOptions ConnectionOf(nb::handle connection) {
  ConnectionOptions options;
  ForEachConnectionField(options, [&]<typename Value>(const char* name, Value& value) {
    value = nb::cast<Value>(connection.attr(name));
  });
  return options;
}

nb::dict FieldsOf(const ConnectionOptions& options) {
  nb::dict fields;
  ForEachConnectionField(options,
                         [&](const char* name, const auto& value) { fields[name] = value; });
  return fields;
}

}  // namespace forebay::python
