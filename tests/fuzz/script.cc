#include "tests/fuzz/script.h"

#include <algorithm>
#include <array>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "fmt/format.h"
#include "forebay/v1/service.pb.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/text_format.h"

namespace forebay::fuzz {
namespace {

constexpr std::array kOtherVerbs = {"hangup", "hold", "wait", "save", "restart"};
constexpr int64_t kMaxExpandedBytes = 1 << 16;
constexpr size_t kMaxScriptSteps = 80;

const google::protobuf::ServiceDescriptor& Service() {
  return *v1::Empty::descriptor()->file()->service(0);
}

// Null if the verb is no method.
std::unique_ptr<Message> NewRequest(const std::string& verb) {
  const google::protobuf::MethodDescriptor* const method = Service().FindMethodByName(verb);
  if (method == nullptr) return nullptr;
  auto& factory = *google::protobuf::MessageFactory::generated_factory();
  return std::unique_ptr<Message>(factory.GetPrototype(method->input_type())->New());
}

Step RandomStep(Random& random) {
  const int number = static_cast<int>(random.Below(8));
  if (random.Below(2) == 0) return {AnyOf(kOtherVerbs, random), number};
  const std::string verb(
      Service().method(static_cast<int>(random.Below(Service().method_count())))->name());
  std::unique_ptr<Message> request = NewRequest(verb);
  if (!ParseText("table: 't'", *request)) ParseText("collector: 'c'", *request);
  return {verb, number, std::move(request)};
}

void Fill(v1::Tensor& tensor, const v1::Batch& batch) {
  constexpr std::array kBytesByDType = {1, 1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8};
  const std::string pattern =
      tensor.data().size() > 1 ? tensor.data().substr(1) : std::string(1, 0);
  google::protobuf::RepeatedField<int64_t> shape = batch.shape();
  shape.MergeFrom(tensor.shape());
  int64_t bytes = kBytesByDType[static_cast<size_t>(tensor.dtype()) % kBytesByDType.size()];
  for (const int64_t length : shape) {
    bytes = std::min(kMaxExpandedBytes, bytes * std::clamp<int64_t>(length, 0, kMaxExpandedBytes));
  }
  *tensor.mutable_shape() = shape;
  std::string& data = *tensor.mutable_data();
  for (data.clear(); std::ssize(data) < bytes;) data += pattern;
  data.resize(bytes);
}

}  // namespace

bool ParseText(std::string_view text, Message& message) {
  class Quiet final : public google::protobuf::io::ErrorCollector {
#if GOOGLE_PROTOBUF_VERSION >= 4022000
    void RecordError(int /*line*/, int /*column*/, absl::string_view /*text*/) override {}
#else
    void AddError(int /*line*/, int /*column*/, const std::string& /*text*/) override {}
#endif
  } quiet;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&quiet);
  // The wire format also refuses a string that is not UTF-8.
  return parser.ParseFromString(std::string(text), &message) &&
         message.ParseFromString(message.SerializeAsString());
}

std::string PrintText(const Message& message) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  printer.SetUseShortRepeatedPrimitives(true);
  std::string text;
  static_cast<void>(printer.PrintToString(message, &text));
  return text;
}

Script ParseScript(std::string_view text) {
  Script script;
  for (const absl::string_view line : absl::StrSplit(std::string(text), '\n')) {
    std::vector<std::string> words = absl::StrSplit(line, absl::MaxSplits(' ', 2));
    words.resize(3);
    std::unique_ptr<Message> request = NewRequest(words[0]);
    const bool known = request ? ParseText(words[2], *request)
                               : std::count(kOtherVerbs.begin(), kOtherVerbs.end(), words[0]) > 0;
    if (int number = 0; known && absl::SimpleAtoi(words[1], &number) && number >= 0) {
      script.push_back({words[0], number, std::move(request)});
    }
  }
  return script;
}

std::string PrintScript(const Script& script) {
  std::string text;
  for (const Step& step : script) {
    text += fmt::format("{} {} {}\n", step.verb, step.number,
                        step.request ? PrintText(*step.request) : "");
  }
  return text;
}

void MutateScript(Script& script, Random& random) {
  const auto somewhere = [&] { return script.begin() + random.Below(std::ssize(script) + 1); };
  const int64_t choice = script.empty() ? 0 : random.Below(16);
  if (choice == 0) {
    script.insert(somewhere(), RandomStep(random));
  } else if (choice <= 2) {
    const Step copy = AnyOf(script, random);
    script.insert(somewhere(), copy);
  } else if (choice == 3) {
    script.erase(script.begin() + random.Below(std::ssize(script)));
  } else if (choice == 4) {
    std::swap(AnyOf(script, random), AnyOf(script, random));
  } else if (Step& step = AnyOf(script, random); choice == 5 || step.request == nullptr) {
    step.number = static_cast<int>(random.Below(step.verb == "wait" ? 20000 : 8));
  } else {
    std::unique_ptr<Message> request = NewRequest(step.verb);
    request->CopyFrom(*step.request);
    Mutate(*request, random);
    step.request = std::move(request);
  }
  script.resize(std::min(script.size(), kMaxScriptSteps));
}

void Expand(Message& message) {
  ForEachMessage(message, [](Message& part) {
    if (auto* const batch = dynamic_cast<v1::Batch*>(&part)) {
      for (v1::Tensor& tensor : *batch->mutable_columns()) {
        if (tensor.data().starts_with('*')) Fill(tensor, *batch);
      }
    }
    auto* const chunk = dynamic_cast<v1::Chunk*>(&part);
    if (chunk != nullptr && chunk->policy_versions_size() == 1 &&
        chunk->frames().shape_size() > 0) {
      const int64_t steps = std::clamp<int64_t>(chunk->frames().shape(0), 1, 1000);
      while (chunk->policy_versions_size() < steps)
        chunk->add_policy_versions(chunk->policy_versions(0));
      chunk->mutable_policy_versions()->Truncate(static_cast<int>(steps));
    }
  });
}

}  // namespace forebay::fuzz
