#include "server/rpc/mailbox_server.h"

#include <atomic>
#include <system_error>
#include <thread>

#include "core/shared/mailbox.h"
#include "core/util/out_of_memory.h"
#include "forebay/v1/service.pb.h"

namespace forebay::server {
namespace {

constexpr int kMaxMailboxes = 64;

// What all mailboxes share.
struct MailboxServices {
  Executor& executor;
  Leases& leases;
  const int64_t max_message_size;
  // By a request's code.
  std::vector<std::pair<const google::protobuf::MethodDescriptor*, Method>> methods;
  std::atomic<int> open = 0;
};

// A call whose request is there from the start, and whose reply is kept for its mailbox's thread.
class MailboxCall final : public ServerCall {
 public:
  struct Reply {
    StatusCode code = StatusCode::kOk;
    ZeroCopyWriter::Spliced bytes;
  };

  MailboxCall(const google::protobuf::MethodDescriptor& method, std::string_view request,
              int64_t max_bytes)
      : ServerCall(method),
        request_(ParseRequest(std::ssize(request), max_bytes, [request](Message& message) {
          return message.ParseFromArray(request.data(), static_cast<int>(request.size()));
        })) {}

  // Empty if the call was cancelled first.
  std::optional<Reply> AwaitReply() {
    MutexLock lock(reply_mutex_);
    while (!replied_ && !closed_) reply_mutex_.Wait();
    return replied_ ? std::optional(std::move(reply_)) : std::nullopt;
  }

  // Before the reply, this cancels the call. Any thread may call it, any number of times.
  void Close() {
    {
      MutexLock lock(reply_mutex_);
      if (std::exchange(closed_, true)) return;
      reply_mutex_.Notify();
    }
    OnEvent(Event::kDone, true, Request(nullptr));
  }

 private:
  void StartRead() override { OnEvent(Event::kRead, true, std::move(request_)); }

  void StartWrite(const Answer& answer, bool is_last) override {
    ZeroCopyWriter::Spliced bytes = answer.zero_copy.Splice(*answer.message);
    {
      MutexLock lock(reply_mutex_);
      reply_.bytes = std::move(bytes);
    }
    is_last ? StartFinish(OkStatus()) : OnEvent(Event::kWritten, true, Request(nullptr));
  }

  void StartFinish(const Status& status) override {
    {
      MutexLock lock(reply_mutex_);
      if (!status.ok()) reply_ = {status.code(), {StatusText(status)}};
      replied_ = true;
      reply_mutex_.Notify();
    }
    OnEvent(Event::kFinished, true, Request(nullptr));
  }

  Request request_;
  Mutex reply_mutex_;
  Reply reply_ ABSL_GUARDED_BY(reply_mutex_);
  bool replied_ ABSL_GUARDED_BY(reply_mutex_) = false;
  bool closed_ ABSL_GUARDED_BY(reply_mutex_) = false;
};

// One mailbox, and the thread that serves it.
class MailboxThread {
 public:
  MailboxThread(std::shared_ptr<MailboxServices> services, std::shared_ptr<SharedMemory> memory)
      : services_(std::move(services)),
        mailbox_(std::move(memory), Mailbox::End::kDaemon),
        thread_([this] { Serve(); }) {
    ++services_->open;
  }

  // Blocks. A client that gives a call up waits for the mailbox to close. So the call is cancelled
  // first, and cannot take effect after the client's next one.
  ~MailboxThread() {  // NOLINT(bugprone-exception-escape): only for want of a few bytes.
    std::shared_ptr<MailboxCall> call;
    {
      MutexLock lock(mutex_);
      stopping_ = true;
      call = call_;
    }
    if (call != nullptr) call->Close();
    mailbox_.Close();
    thread_.join();
    --services_->open;
  }
  MailboxThread(const MailboxThread&) = delete;
  MailboxThread& operator=(const MailboxThread&) = delete;

 private:
  void Serve() {
    while (ServeOne()) {
    }
    MutexLock lock(mutex_);
    if (!stopping_) mailbox_.Close();
  }

  // False once the mailbox is of no more use.
  bool ServeOne() {
    const auto letter = UnlessOutOfMemory([this]() -> StatusOr<std::optional<Mailbox::Letter>> {
                          return mailbox_.Receive(Mailbox::kMaxRequestBytes, nullptr);
                        }).value_or(std::nullopt);
    if (!letter || letter->code < 0 || letter->code >= std::ssize(services_->methods)) return false;
    const auto& [descriptor, method] = services_->methods[letter->code];
    const auto call =
        std::make_shared<MailboxCall>(*descriptor, letter->bytes, services_->max_message_size);
    {
      MutexLock lock(mutex_);
      if (stopping_) return false;
      call_ = call;
    }
    services_->executor.Add(call);
    services_->executor.Begin(*call, &method);
    const std::optional<MailboxCall::Reply> reply = call->AwaitReply();
    if (!reply) return false;
    const bool sent = mailbox_.Send(static_cast<int32_t>(reply->code), reply->bytes, nullptr);
    call->Close();
    return sent;
  }

  const std::shared_ptr<MailboxServices> services_;
  Mailbox mailbox_;
  Mutex mutex_;
  // The latest.
  std::shared_ptr<MailboxCall> call_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

class OpenMailboxHandler final : public Handler {
 public:
  OpenMailboxHandler(Call& call, std::shared_ptr<MailboxServices> services)
      : call_(call), services_(std::move(services)) {}

  // The thread may be busy in another domain, so this one does not wait for its end.
  ~OpenMailboxHandler() override {
    call_.domain().Defer([thread = std::move(thread_)]() mutable { thread.reset(); },
                         Domain::Length::kLong);
  }

  void OnRequest(std::shared_ptr<const Message> /*request*/) override {
    if (const Status opened = Open(); !opened.ok()) call_.Finish(opened);
  }

 private:
  Status Open() {
    if (services_->open >= kMaxMailboxes)
      return Error(StatusCode::kResourceExhausted, "the daemon has {} mailboxes", kMaxMailboxes);
    FOREBAY_ASSIGN(const std::shared_ptr<SharedMemory> memory,
                   services_->leases.MakeSharedMemory("a mailbox", Mailbox::kBytes));
    try {
      thread_ = std::make_shared<MailboxThread>(services_, memory);
    } catch (const std::system_error& error) {
      return Error(StatusCode::kResourceExhausted, "no thread for a mailbox: {}", error.what());
    }
    call_.Send(std::make_unique<v1::SharedFile>(memory->file()));
    return OkStatus();
  }

  Call& call_;
  const std::shared_ptr<MailboxServices> services_;
  std::shared_ptr<MailboxThread> thread_;
};

}  // namespace

Method MailboxMethod(const Handlers& handlers, Executor& executor, Leases& leases, Runtime& runtime,
                     int64_t max_message_size) {
  const std::shared_ptr<MailboxServices> services(
      new MailboxServices{executor, leases, max_message_size});
  const auto& service = *v1::Empty::descriptor()->file()->FindServiceByName("Forebay");
  for (const std::string_view name : kMailboxMethods)
    services->methods.emplace_back(service.FindMethodByName(std::string(name)),
                                   handlers.find(name)->second);
  Method method;
  method.route = RouteTo(runtime.MakeDomain());
  method.make_handler = [services](Call& call) {
    return std::make_unique<OpenMailboxHandler>(call, services);
  };
  return method;
}

}  // namespace forebay::server
