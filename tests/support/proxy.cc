#include "tests/support/proxy.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <stdexcept>
#include <utility>
#include <vector>

namespace forebay {
namespace {

constexpr size_t kMaxUnwritten = 1 << 16;

sockaddr_in Loopback(int port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

void CloseSocket(int& fd) {
  if (fd >= 0) close(std::exchange(fd, -1));
}

}  // namespace

Proxy::Proxy()
    : listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)),
      wake_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  sockaddr_in bound = Loopback(0);
  socklen_t size = sizeof(bound);
  auto* const generic = reinterpret_cast<sockaddr*>(&bound);
  if (bind(listener_, generic, size) != 0 || listen(listener_, 128) != 0 ||
      getsockname(listener_, generic, &size) != 0) {
    throw std::runtime_error("the proxy cannot listen");
  }
  address_ = "127.0.0.1:" + std::to_string(ntohs(bound.sin_port));
  thread_ = std::thread([this] { Run(); });
}

Proxy::~Proxy() {
  {
    MutexLock lock(mutex_);
    stopping_ = true;
  }
  Wake();
  thread_.join();
  Break(Fault::kCut);
  close(listener_);
  close(wake_);
}

void Proxy::Wake() const { eventfd_write(wake_, 1); }

void Proxy::PointAt(const std::string& address) {
  MutexLock lock(mutex_);
  target_port_ = address.empty() ? 0 : std::stoi(address.substr(address.rfind(':') + 1));
}

void Proxy::Break(Fault fault, std::optional<uint64_t> choice) {
  MutexLock lock(mutex_);
  for (size_t index = 0; Connection & connection : connections_) {
    if (choice && *choice % connections_.size() != index++) continue;
    auto& [client, daemon] = connection.sides;
    if (fault == Fault::kStall) daemon.stalled = true;
    client.stalled = true;
    if (fault == Fault::kStall || fault == Fault::kStallAnswers) continue;
    CloseSocket(client.fd);
    connection.lingers = fault == Fault::kCutClientSide;
    if (!connection.lingers) CloseSocket(daemon.fd);
  }
  Wake();
}

void Proxy::Heal() {
  MutexLock lock(mutex_);
  for (Connection& connection : connections_) {
    connection.lingers = false;
    for (Side& side : connection.sides) side.stalled = false;
  }
  Wake();
}

int64_t Proxy::held_answers() {
  MutexLock lock(mutex_);
  int64_t bytes = 0;
  for (const Connection& connection : connections_) {
    if (connection.sides[0].stalled) bytes += std::ssize(connection.sides[0].unwritten);
  }
  return bytes;
}

void Proxy::Accept() {
  for (int client = 0; (client = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
    int daemon = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const sockaddr_in target = Loopback(target_port_);
    if (target_port_ == 0 ||
        connect(daemon, reinterpret_cast<const sockaddr*>(&target), sizeof(target)) != 0) {
      CloseSocket(daemon);
    }
    const int on = 1;
    for (const int fd : {client, daemon}) setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    connections_.push_back({{Side{client}, Side{daemon}}});
  }
}

void Proxy::Run() {
  for (std::string bytes(kMaxUnwritten, 0);;) {
    std::vector<pollfd> watched = {{listener_, POLLIN}, {wake_, POLLIN}};
    {
      MutexLock lock(mutex_);
      if (stopping_) return;
      eventfd_t ignored = 0;
      eventfd_read(wake_, &ignored);
      Accept();
      for (Connection& connection : connections_) {
        for (const int from : {0, 1}) {
          Side& source = connection.sides[from];
          Side& target = connection.sides[1 - from];
          if (source.fd >= 0 && target.unwritten.size() < kMaxUnwritten) {
            const ssize_t count = recv(source.fd, bytes.data(), bytes.size(), MSG_DONTWAIT);
            if (count > 0) target.unwritten.append(bytes, 0, count);
            if (count == 0 || (count < 0 && errno != EAGAIN)) CloseSocket(source.fd);
          }
          if (target.fd >= 0 && !target.stalled && !target.unwritten.empty()) {
            const ssize_t count = send(target.fd, target.unwritten.data(), target.unwritten.size(),
                                       MSG_DONTWAIT | MSG_NOSIGNAL);
            if (count > 0) target.unwritten.erase(0, count);
            if (count < 0 && errno != EAGAIN) CloseSocket(target.fd);
          }
          // What was sent before a close still arrives, however late.
          if (source.fd < 0 && target.unwritten.empty() && !connection.lingers)
            CloseSocket(target.fd);
          if (target.fd < 0) target.unwritten.clear();
          if (source.fd >= 0 && target.unwritten.size() < kMaxUnwritten)
            watched.push_back({source.fd, POLLIN});
          if (!target.stalled && !target.unwritten.empty()) watched.push_back({target.fd, POLLOUT});
        }
      }
      connections_.remove_if(
          [](const Connection& c) { return c.sides[0].fd < 0 && c.sides[1].fd < 0; });
    }
    poll(watched.data(), watched.size(), /*milliseconds=*/50);
  }
}

}  // namespace forebay
