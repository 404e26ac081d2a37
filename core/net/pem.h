#pragma once

#include <string>
#include <string_view>

#include "core/util/status.h"

// Reads and checks PEM files. Given a bad one, gRPC only logs, and then fails every handshake.
namespace forebay {

struct KeyPair {
  std::string chain;
  std::string key;
};

// The files of the options tls_cert and tls_key.
StatusOr<KeyPair> ReadKeyPair(const std::string& cert_path, const std::string& key_path);

// A file of one or more certificates. `option` is the setting that named it, for errors.
StatusOr<std::string> ReadCertificates(std::string_view option, const std::string& path);

// A host name or an IP address for which the first certificate of tls_cert is valid.
StatusOr<std::string> ReadCertifiedName(const std::string& cert_path);

}  // namespace forebay
