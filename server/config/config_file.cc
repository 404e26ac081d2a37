#include "server/config/config_file.h"

#include <toml++/toml.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <system_error>

#include "core/util/quantities.h"
#include "core/util/text.h"
#include "core/wire/option_names.h"
#include "core/wire/option_values.h"
#include "server/config/config_syntax.h"

namespace forebay::server {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr const char* kPathOptions[] = {"state_dir",     "tls_cert",   "tls_key",
                                        "tls_client_ca", "token_file", "worker_token_file"};

bool IsPathOption(const FieldDescriptor& field) {
  return std::any_of(std::begin(kPathOptions), std::end(kPathOptions),
                     [&field](const char* name) { return field.name() == name; });
}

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
  if (node.is_string() && !std::is_same_v<Value, bool>) {
    return Within(fmt::format("line {}", node.source().begin.line),
                  SetNumberFromText(node.as_string()->get(), field, message));
  }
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
      return SetFrom<bool>(node, field, "true or false, without quotes", message,
                           &Reflection::SetBool);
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
  // Otherwise checkpoints would go to a new folder named "~".
  if (IsPathOption(*field) && text->starts_with('~')) {
    return Invalid("line {}: {} is {}: only a shell expands ~; write the whole path",
                   node.source().begin.line, std::string(field->name()), Quote(*text));
  }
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

const char* PlaceInFile(const google::protobuf::Descriptor* type) {
  if (type == v1::TableOptions::descriptor()) return "under [tables.NAME]";
  if (type == v1::CollectorOptions::descriptor()) return "under [collectors.NAME]";
  return "at the top of the file, above the first [section]";
}

Status UnknownKey(const toml::key& key, const toml::node& node,
                  const google::protobuf::Descriptor& type) {
  const bool section = node.is_table() && &type == v1::ServerOptions::descriptor();
  const std::vector<const FieldDescriptor*> meant = OptionsMeantBy(key.str(), type);
  const std::string name = meant.empty() ? "" : std::string(meant[0]->name());
  std::string hint;
  if (!meant.empty() && meant[0]->is_map()) {
    hint = fmt::format("did you mean [{}.NAME]?", name);
  } else if (section) {
    hint = fmt::format(
        "the sections are [tables.NAME] and [collectors.NAME], and the daemon's keys go {}",
        PlaceInFile(&type));
  } else if (meant.empty()) {
    hint = "the keys here are " + QuoteOptionNames(type);
  } else if (meant[0]->containing_type() == &type) {
    hint = fmt::format("did you mean {}?", Quote(name));
  } else {
    hint = fmt::format("{} belongs {}", Quote(name), PlaceInFile(meant[0]->containing_type()));
    if (meant.size() > 1) hint += fmt::format(" or {}", PlaceInFile(meant[1]->containing_type()));
  }
  return Invalid("line {}: unknown {} {}; {}", key.source().begin.line, section ? "section" : "key",
                 Quote(key.str()), hint);
}

Status Fill(const toml::table& table, Message& message) {
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  for (const auto& [key, node] : table) {
    const FieldDescriptor* field = type.FindFieldByName(std::string(key.str()));
    if (field == nullptr) return UnknownKey(key, node, type);
    auto set = field->is_repeated() ? SetTexts : SetScalar;
    if (field->message_type() != nullptr) set = field->is_repeated() ? SetMessages : SetMessage;
    if (field->is_map()) set = SetSections;
    FOREBAY_TRY(set(node, field, message));
  }
  return OkStatus();
}

// To TOML, `capacity = 1.000` is 1, though a thousand may be meant. `table` has been read into a
// message of `type` already, so its keys and their kinds are right.
Status RefuseDoubtfulPoints(std::string_view text, const toml::table& table,
                            const google::protobuf::Descriptor& type) {
  for (const auto& [key, node] : table) {
    const FieldDescriptor* field = type.FindFieldByName(std::string(key.str()));
    if (field->is_map()) {
      const google::protobuf::Descriptor& inner =
          *field->message_type()->map_value()->message_type();
      for (const auto& [name, section] : *node.as_table()) {
        FOREBAY_TRY(RefuseDoubtfulPoints(text, *section.as_table(), inner));
      }
    }
    if (!node.is_floating_point() || field->cpp_type() == FieldDescriptor::CPPTYPE_DOUBLE) continue;
    const size_t line = node.source().begin.line;
    const std::string typed = SettingOnLine(text, line).value;
    if (PointMayMarkThousands(typed)) {
      return Within(fmt::format("line {}: {} is {}", line, key.str(), typed),
                    ParseNumber<int64_t>(typed).status());
    }
  }
  return OkStatus();
}

// An empty path stays empty, so that it is not taken for the folder itself.
void AnchorPaths(const std::filesystem::path& folder, v1::ServerOptions& options) {
  const google::protobuf::Reflection& reflection = *v1::ServerOptions::GetReflection();
  for (const char* name : kPathOptions) {
    const FieldDescriptor* field = v1::ServerOptions::descriptor()->FindFieldByName(name);
    const std::string path = reflection.GetString(options, field);
    if (!path.empty()) reflection.SetString(&options, field, (folder / path).string());
  }
}

}  // namespace

StatusOr<v1::ServerOptions> ParseConfig(std::string_view text, std::string_view file_name) {
  v1::ServerOptions options;
  Status status;
  try {
    const toml::table root = toml::parse(text);
    status = Fill(root, options);
    if (status.ok()) status = RefuseDoubtfulPoints(text, root, *v1::ServerOptions::descriptor());
  } catch (const toml::parse_error& error) {
    const size_t line = error.source().begin.line;
    status = Invalid("line {}: {}", line,
                     ExplainSyntaxError(text, line).value_or(Printable(error.description())));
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
  FOREBAY_ASSIGN(v1::ServerOptions options, ParseConfig(text.str(), path));
  // A pipe, as from `--config <(...)`, has no folder of its own.
  if (std::filesystem::is_regular_file(path, ignored)) {
    AnchorPaths(std::filesystem::absolute(path, ignored).parent_path(), options);
  }
  return options;
}

}  // namespace forebay::server
