#pragma once

#include <map>
#include <optional>

#include "server/checkpoint/file.h"
#include "server/rpc/handlers/handlers.h"
#include "tests/fuzz/script.h"

namespace forebay::fuzz {

// Throws, which ends a fuzzer and fails a test.
void Require(bool holds, std::string_view what);
void Require(const Status& status, std::string_view what);

server::File FileInMemory(std::string_view content = "");
std::string BytesOf(const server::File& file);

// A daemon without sockets, threads or a clock, on which scripts are played. It requires that every
// answer can be read, that nothing is an internal error and that every checkpoint restores.
class Stage {
 public:
  Stage();
  ~Stage();

  // In a request, "?" stands for the last lease, or for the session at a rejoining worker's index.
  void Play(const Script& script);
  server::File Save(const std::function<void()>& between = [] {});
  // Without reservations, as when the manifest is lost.
  Status Restore(const server::File& checkpoint, bool crashed, bool with_reservations = true);

  // How many calls have ended with an error.
  int64_t errors() const { return errors_; }

 private:
  class Client;

  void Do(const Step& step);
  void Send(const Step& step);
  void FillInNames(Message& request);
  void Settle();

  server::Scheduler scheduler_;
  server::Catalog catalog_;
  const server::Handlers handlers_;
  std::map<int, std::unique_ptr<Client>> calls_;
  std::string lease_;
  std::optional<server::File> checkpoint_;
  bool changed_since_checkpoint_ = false;
  int64_t errors_ = 0;
};

}  // namespace forebay::fuzz
