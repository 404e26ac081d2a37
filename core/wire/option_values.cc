#include "core/wire/option_values.h"

#include <string>
#include <utility>

#include "core/util/quantities.h"
#include "core/util/text.h"

namespace forebay {

OptionUnit UnitOfOption(std::string_view name) {
  using enum OptionUnit;
  constexpr std::pair<std::string_view, OptionUnit> kUnits[] = {
      {"memory_limit", kBytes},          {"shared_memory_limit", kBytes},
      {"checkpoint_buffer", kBytes},     {"max_message_size", kBytes},
      {"stall_timeout", kSeconds},       {"preemption_grace", kSeconds},
      {"checkpoint_interval", kSeconds}, {"keepalive_timeout", kSeconds}};
  for (const auto& [option, unit] : kUnits) {
    if (option == name) return unit;
  }
  return kNone;
}

Status SetNumberFromText(std::string_view text, const google::protobuf::FieldDescriptor* field,
                         google::protobuf::Message& message) {
  using google::protobuf::FieldDescriptor;
  using google::protobuf::Reflection;
  const std::string name(field->name());
  const auto set = [&](const auto& number, auto setter) {
    if (number.ok()) (message.GetReflection()->*setter)(&message, field, *number);
    return Within(fmt::format("{} is {}", name, Quote(text)), number.status());
  };
  const OptionUnit unit = UnitOfOption(name);
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return set(ParseNumber<int32_t>(text), &Reflection::SetInt32);
    case FieldDescriptor::CPPTYPE_INT64:
      return set(unit == OptionUnit::kBytes ? ParseBytes(text) : ParseNumber<int64_t>(text),
                 &Reflection::SetInt64);
    case FieldDescriptor::CPPTYPE_UINT64:
      return set(ParseNumber<uint64_t>(text), &Reflection::SetUInt64);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return set(unit == OptionUnit::kSeconds ? ParseSeconds(text) : ParseNumber<double>(text),
                 &Reflection::SetDouble);
    default:
      return Error(StatusCode::kInternal, "{} is not a number", name);
  }
}

}  // namespace forebay
