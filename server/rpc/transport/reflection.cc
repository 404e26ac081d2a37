#include "server/rpc/transport/reflection.h"

#include <google/protobuf/descriptor.pb.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>

#include <algorithm>

#include "core/util/text.h"

namespace forebay::server {
namespace {

using google::protobuf::DescriptorPool;
using google::protobuf::FileDescriptor;

// gRPC links the protocol's messages in but does not install their headers, so their fields are
// reached by name.
class ByName {
 public:
  explicit ByName(Message& message) : message_(&message), fields_(*message.GetReflection()) {}

  Message& message() { return *message_; }
  ByName Child(const char* name) { return ByName(*fields_.MutableMessage(message_, Find(name))); }
  ByName AddChild(const char* name) { return ByName(*fields_.AddMessage(message_, Find(name))); }
  void Set(const char* name, const std::string& text) {
    fields_.SetString(message_, Find(name), text);
  }
  void Set(const char* name, int32_t number) { fields_.SetInt32(message_, Find(name), number); }
  void Add(const char* name, const std::string& text) {
    fields_.AddString(message_, Find(name), text);
  }

 private:
  const google::protobuf::FieldDescriptor* Find(const char* name) const {
    return message_->GetDescriptor()->FindFieldByName(name);
  }

  Message* message_;
  const google::protobuf::Reflection& fields_;
};

// The file comes first, and then all that it imports.
void DescribeFile(const FileDescriptor* file, ByName answer) {
  std::vector<const FileDescriptor*> files = {file};
  for (size_t i = 0; i < files.size(); ++i) {
    google::protobuf::FileDescriptorProto described;
    files[i]->CopyTo(&described);
    answer.Add("file_descriptor_proto", described.SerializeAsString());
    for (int j = 0; j < files[i]->dependency_count(); ++j) {
      const FileDescriptor* const imported = files[i]->dependency(j);
      if (std::find(files.begin(), files.end(), imported) == files.end()) files.push_back(imported);
    }
  }
}

class ReflectionHandler final : public Handler {
 public:
  ReflectionHandler(Call& call, const google::protobuf::MethodDescriptor& method,
                    const Services& served)
      : call_(call), method_(method), served_(served) {}

  void OnRequest(std::shared_ptr<const Message> request) override {
    if (request->ByteSizeLong() > kMaxRequestBytes || ++unsent_ > kMaxUnsent) {
      return call_.Finish(Error(StatusCode::kResourceExhausted,
                                "reflection takes requests of up to {} bytes, at most {} ahead",
                                kMaxRequestBytes, kMaxUnsent));
    }
    std::unique_ptr<Message> response(google::protobuf::MessageFactory::generated_factory()
                                          ->GetPrototype(method_.output_type())
                                          ->New());
    ByName answer(*response);
    answer.Child("original_request").message().CopyFrom(*request);
    if (const Status answered = Answer(*request, answer); !answered.ok()) {
      answer.Child("error_response").Set("error_code", answered.raw_code());
      answer.Child("error_response").Set("error_message", MessageOf(answered));
    }
    call_.Send(std::move(response));
  }

  void OnSent() override { --unsent_; }

 private:
  // Together they bound what a client that does not read can make the daemon hold.
  static constexpr size_t kMaxRequestBytes = 4096;
  static constexpr int kMaxUnsent = 256;

  Status Answer(const Message& request, ByName answer) const {
    const google::protobuf::Reflection& fields = *request.GetReflection();
    const google::protobuf::FieldDescriptor* const asked = fields.GetOneofFieldDescriptor(
        request, request.GetDescriptor()->FindOneofByName("message_request"));
    if (asked == nullptr) return absl::UnimplementedError("the request asks for nothing known");
    if (asked->name() == "list_services") {
      for (const auto* service : served_) {
        answer.Child("list_services_response")
            .AddChild("service")
            .Set("name", std::string(service->full_name()));
      }
      return OkStatus();
    }
    if (asked->name() == "file_containing_extension") {
      return absl::NotFoundError("the daemon's messages have no extensions");
    }
    const DescriptorPool& pool = *DescriptorPool::generated_pool();
    const std::string name = fields.GetString(request, asked);
    const FileDescriptor* const file = asked->name() == "file_by_filename"
                                           ? pool.FindFileByName(name)
                                           : pool.FindFileContainingSymbol(name);
    if (file == nullptr) return Error(StatusCode::kNotFound, "there is no {}", Quote(name));
    if (asked->name() == "all_extension_numbers_of_type") {
      answer.Child("all_extension_numbers_response").Set("base_type_name", name);
    } else {
      DescribeFile(file, answer.Child("file_descriptor_response"));
    }
    return OkStatus();
  }

  Call& call_;
  const google::protobuf::MethodDescriptor& method_;
  const Services& served_;
  int unsent_ = 0;
};

}  // namespace

Services ReflectionServices() {
  // The reference keeps the linker from dropping the library that has the messages.
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  Services known;
  for (const char* name :
       {"grpc.reflection.v1.ServerReflection", "grpc.reflection.v1alpha.ServerReflection"}) {
    if (const auto* service = DescriptorPool::generated_pool()->FindServiceByName(name))
      known.push_back(service);
  }
  return known;
}

std::unique_ptr<Handler> MakeReflectionHandler(Call& call,
                                               const google::protobuf::MethodDescriptor& method,
                                               const Services& served) {
  return std::make_unique<ReflectionHandler>(call, method, served);
}

}  // namespace forebay::server
