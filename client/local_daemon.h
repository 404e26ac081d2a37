#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/subprocess.h"
#include "forebay/v1/options.pb.h"

namespace forebay {

// A private `forebay serve` on free loopback ports. It ends with this object, or this process.
class LocalDaemon {
 public:
  // `program` is the forebay executable, and `flags` are more for its serve command.
  // `options` win over a config file's, and may name the addresses.
  static StatusOr<std::unique_ptr<LocalDaemon>> Start(const std::string& program = "forebay",
                                                      const std::vector<std::string>& flags = {},
                                                      v1::ServerOptions options = {});
  ~LocalDaemon() { Stop(); }

  const std::string& address() const { return address_; }
  Subprocess& process() { return *process_; }

  // Asks it to end, and kills it if it has not after ten seconds.
  ExitStatus Stop();

 private:
  explicit LocalDaemon(std::unique_ptr<Subprocess> process) : process_(std::move(process)) {}

  const std::unique_ptr<Subprocess> process_;
  std::string address_;
};

}  // namespace forebay
