#include "server/config_file.h"

#include <toml++/toml.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <system_error>

#include "core/text.h"

namespace forebay::server {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

Status WrongType(const toml::node& node, const FieldDescriptor& field, const char* wanted) {
  std::ostringstream found;
  if (node.is_value()) {
    node.visit([&found](const auto& value) { found << value; });
  } else {
    found << (node.is_array() ? "a list" : "a section");
  }
  return Invalid("line {}: {} must be {}, not {}", node.source().begin.line,
                 std::string(field.name()), wanted, Printable(Abridge(found.str(), 100)));
}

template <typename Value, typename Setter>
Status SetFrom(const toml::node& node, const FieldDescriptor* field, const char* wanted,
               Message& message, Setter setter) {
  // toml++ converts between numbers where nothing is lost, as for 1e6, but to and from bools too.
  const std::optional<Value> value =
      node.is_boolean() == std::is_same_v<Value, bool> ? node.value<Value>() : std::nullopt;
  if (!value) return WrongType(node, *field, wanted);
  (message.GetReflection()->*setter)(&message, field, *value);
  return OkStatus();
}

Status SetScalar(const toml::node& node, const FieldDescriptor* field, Message& message) {
  using google::protobuf::Reflection;
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      return SetFrom<bool>(node, field, "true or false", message, &Reflection::SetBool);
    case FieldDescriptor::CPPTYPE_INT32:
      return SetFrom<int32_t>(node, field, "a 32-bit whole number", message, &Reflection::SetInt32);
    case FieldDescriptor::CPPTYPE_INT64:
      return SetFrom<int64_t>(node, field, "a whole number", message, &Reflection::SetInt64);
    case FieldDescriptor::CPPTYPE_UINT64:
      return SetFrom<uint64_t>(node, field, "a whole number from 0", message,
                               &Reflection::SetUInt64);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return SetFrom<double>(node, field, "a number", message, &Reflection::SetDouble);
    default:
      break;
  }
  std::optional<std::string> text = node.value<std::string>();
  // Two of its three values are numbers.
  if (field->name() == "cat_results" && node.is_integer()) {
    text = std::to_string(node.as_integer()->get());
  }
  if (!text) return WrongType(node, *field, "text in quotes");
  message.GetReflection()->SetString(&message, field, *text);
  return OkStatus();
}

Status Fill(const toml::table& table, Message& message);

Status SetSections(const toml::node& node, const FieldDescriptor* field, Message& message) {
  const std::string wanted = fmt::format("sections such as [{}.NAME]", std::string(field->name()));
  if (!node.is_table()) return WrongType(node, *field, wanted.c_str());
  for (const auto& [name, section] : *node.as_table()) {
    if (!section.is_table()) return WrongType(section, *field, wanted.c_str());
    Message& entry = *message.GetReflection()->AddMessage(&message, field);
    const google::protobuf::Descriptor& type = *entry.GetDescriptor();
    entry.GetReflection()->SetString(&entry, type.map_key(), std::string(name.str()));
    FOREBAY_TRY(Fill(*section.as_table(),
                     *entry.GetReflection()->MutableMessage(&entry, type.map_value())));
  }
  return OkStatus();
}

Status SetTexts(const toml::node& node, const FieldDescriptor* field, Message& message) {
  if (!node.is_array()) return WrongType(node, *field, "a list such as [\"name\"]");
  for (const toml::node& item : *node.as_array()) {
    if (!item.is_string()) return WrongType(item, *field, "a list of text in quotes");
    message.GetReflection()->AddString(&message, field, item.as_string()->get());
  }
  return OkStatus();
}

Status SetMessage(const toml::node& node, const FieldDescriptor* field, Message& message) {
  if (!node.is_table()) return WrongType(node, *field, "made of tables such as {key = value}");
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  const google::protobuf::OneofDescriptor* const choice = field->containing_oneof();
  if (choice != nullptr && reflection.HasOneof(message, choice)) {
    return Invalid("line {}: {} needs a table of its own", node.source().begin.line,
                   std::string(field->name()));
  }
  return Fill(*node.as_table(), field->is_repeated() ? *reflection.AddMessage(&message, field)
                                                     : *reflection.MutableMessage(&message, field));
}

Status SetMessages(const toml::node& node, const FieldDescriptor* field, Message& message) {
  if (!node.is_array()) return WrongType(node, *field, "a list such as [{key = value}]");
  for (const toml::node& item : *node.as_array()) FOREBAY_TRY(SetMessage(item, field, message));
  return OkStatus();
}

Status Fill(const toml::table& table, Message& message) {
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  for (const auto& [key, node] : table) {
    const FieldDescriptor* field = type.FindFieldByName(std::string(key.str()));
    if (field == nullptr) {
      std::vector<std::string> known(type.field_count());
      for (int i = 0; i < type.field_count(); ++i) known[i] = type.field(i)->name();
      return Invalid("line {}: unknown key {}; the keys here are {}", key.source().begin.line,
                     Quote(key.str()), QuoteAll(known));
    }
    auto set = field->is_repeated() ? SetTexts : SetScalar;
    if (field->message_type() != nullptr) set = field->is_repeated() ? SetMessages : SetMessage;
    if (field->is_map()) set = SetSections;
    FOREBAY_TRY(set(node, field, message));
  }
  return OkStatus();
}

}  // namespace

StatusOr<v1::ServerOptions> ParseConfig(std::string_view text, std::string_view file_name) {
  v1::ServerOptions options;
  Status status;
  try {
    status = Fill(toml::parse(text), options);
  } catch (const toml::parse_error& error) {
    status = Invalid("line {}: {}", error.source().begin.line, Printable(error.description()));
  }
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    status = Invalid("it is saved as UTF-16; save it as UTF-8");
  }
  FOREBAY_TRY(Within(Printable(file_name), status));
  return options;
}

StatusOr<v1::ServerOptions> ReadConfigFile(const std::string& path) {
  std::error_code ignored;
  const bool folder = std::filesystem::is_directory(path, ignored);
  std::ifstream file(path, std::ios::binary);
  if (!file || folder) {
    return Invalid("cannot read the config file {}: {}", Quote(path),
                   std::generic_category().message(folder ? EISDIR : errno));
  }
  std::ostringstream text;
  text << file.rdbuf();
  return ParseConfig(text.str(), path);
}

}  // namespace forebay::server
