#include "python/bindings/messages.h"

#include <cmath>

#include "core/util/text.h"
#include "core/wire/codec.h"
#include "core/wire/option_names.h"
#include "core/wire/option_values.h"
#include "forebay/v1/options.pb.h"

namespace forebay::python {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

Status WrongType(nb::handle value, const FieldDescriptor* field, const char* wanted) {
  return Invalid("{} must be {}, not {}", std::string(field->name()), wanted,
                 Printable(Abridge(nb::repr(value).c_str(), 100)));
}

template <typename Value, typename Setter>
Status SetFrom(nb::handle given, const FieldDescriptor* field, const char* wanted, Message& message,
               Setter setter) {
  auto source = nb::borrow(given);
  // People write a million as 1e6.
  if (std::is_integral_v<Value> && PyFloat_Check(given.ptr())) {
    const auto real = nb::cast<double>(given);
    if (std::isfinite(real) && real == std::floor(real)) source = nb::int_(given);
  }
  const bool is_whole = PyIndex_Check(source.ptr()) != 0;
  const bool suits = std::is_same_v<Value, bool>
                         ? PyBool_Check(given.ptr())
                         : !PyBool_Check(given.ptr()) && (is_whole || !std::is_integral_v<Value>);
  Value value = {};
  if (!suits || !nb::try_cast(source, value)) return WrongType(given, field, wanted);
  (message.GetReflection()->*setter)(&message, field, value);
  return OkStatus();
}

StatusOr<std::string> TextFrom(nb::handle value, const FieldDescriptor* field, const char* wanted) {
  std::string text;
  if (!nb::try_cast(value, text)) return WrongType(value, field, wanted);
  return text;
}

Status SetScalar(nb::handle value, const FieldDescriptor* field, Message& message) {
  if (nb::isinstance<nb::str>(value) &&
      UnitOfOption(std::string(field->name())) != OptionUnit::kNone) {
    FOREBAY_ASSIGN(const std::string text, TextFrom(value, field, "valid Unicode"));
    return SetNumberFromText(text, field, message);
  }
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      return SetFrom<bool>(value, field, "True or False", message, &Reflection::SetBool);
    case FieldDescriptor::CPPTYPE_INT32:
      return SetFrom<int32_t>(value, field, "a 32-bit whole number", message,
                              &Reflection::SetInt32);
    case FieldDescriptor::CPPTYPE_INT64:
      return SetFrom<int64_t>(value, field, "a whole number", message, &Reflection::SetInt64);
    case FieldDescriptor::CPPTYPE_UINT64:
      return SetFrom<uint64_t>(value, field, "a whole number from 0", message,
                               &Reflection::SetUInt64);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return SetFrom<double>(value, field, "a number", message, &Reflection::SetDouble);
    default:
      break;
  }
  // Two values of cat_results are numbers, and a device may be a torch.device.
  const bool spelt_out = field->name() == "cat_results" || field->name() == "device";
  FOREBAY_ASSIGN(const std::string text,
                 TextFrom(spelt_out ? nb::str(value) : nb::borrow(value), field, "text"));
  message.GetReflection()->SetString(&message, field, text);
  return OkStatus();
}

bool IsList(nb::handle value) {
  return nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value);
}

Status SetTexts(nb::handle value, const FieldDescriptor* field, Message& message) {
  constexpr char kWanted[] = "a list of names";
  if (!IsList(value)) return WrongType(value, field, kWanted);
  for (const nb::handle item : value) {
    FOREBAY_ASSIGN(const std::string text, TextFrom(item, field, kWanted));
    message.GetReflection()->AddString(&message, field, text);
  }
  return OkStatus();
}

Status SetMessage(nb::handle value, const FieldDescriptor* field, Message& message) {
  if (!nb::isinstance<nb::dict>(value)) return WrongType(value, field, "made of dicts of options");
  const Reflection& reflection = *message.GetReflection();
  if (field->containing_oneof() != nullptr &&
      reflection.HasOneof(message, field->containing_oneof())) {
    return Invalid("{} needs a dict of its own", std::string(field->name()));
  }
  return FillOptions(value, field->is_repeated() ? *reflection.AddMessage(&message, field)
                                                 : *reflection.MutableMessage(&message, field));
}

// An item may be an object, such as a DTypeCast, that gives its own dict.
Status SetMessages(nb::handle value, const FieldDescriptor* field, Message& message) {
  constexpr char kWanted[] = "a list of DeviceCast and DTypeCast";
  if (!IsList(value)) return WrongType(value, field, kWanted);
  for (const nb::handle item : value) {
    const nb::object options =
        nb::hasattr(item, "_options") ? item.attr("_options") : nb::borrow(item);
    if (!nb::isinstance<nb::dict>(options)) return WrongType(item, field, kWanted);
    FOREBAY_TRY(SetMessage(options, field, message));
  }
  return OkStatus();
}

Status SetSections(nb::handle value, const FieldDescriptor* field, Message& message) {
  constexpr char kWanted[] = "a dict from names to dicts of options";
  if (!nb::isinstance<nb::dict>(value)) return WrongType(value, field, kWanted);
  for (const auto [key, section] : nb::borrow<nb::dict>(value)) {
    if (!nb::isinstance<nb::dict>(section)) return WrongType(value, field, kWanted);
    FOREBAY_ASSIGN(const std::string name, TextFrom(key, field, kWanted));
    Message& entry = *message.GetReflection()->AddMessage(&message, field);
    const google::protobuf::Descriptor& type = *entry.GetDescriptor();
    entry.GetReflection()->SetString(&entry, type.map_key(), name);
    FOREBAY_TRY(Within(Quote(name), FillOptions(section, *entry.GetReflection()->MutableMessage(
                                                             &entry, type.map_value()))));
  }
  return OkStatus();
}

const char* OwnerOfOption(const FieldDescriptor* field) {
  if (field->containing_type() == v1::TableOptions::descriptor()) return "a table";
  if (field->containing_type() == v1::CollectorOptions::descriptor()) return "a collector";
  return "the daemon";
}

Status UnknownOption(const std::string& name, const google::protobuf::Descriptor& type) {
  const std::vector<const FieldDescriptor*> meant = OptionsMeantBy(name, type);
  if (meant.empty()) {
    return Invalid("there is no option {}; the options are {}", Quote(name),
                   QuoteOptionNames(type));
  }
  const std::string nearest = Quote(std::string(meant[0]->name()));
  if (meant[0]->containing_type() == &type) {
    return Invalid("there is no option {}; did you mean {}?", Quote(name), nearest);
  }
  std::string owners = OwnerOfOption(meant[0]);
  if (meant.size() > 1) owners += fmt::format(" or {}", OwnerOfOption(meant[1]));
  return Invalid("there is no option {} here; {} is an option of {}", Quote(name), nearest, owners);
}

// The item of a repeated field, or with no index the value of a single one.
nb::object ValueOf(const Message& message, const FieldDescriptor* field, std::optional<int> index) {
  const Reflection& reflection = *message.GetReflection();
  const auto get = [&](auto single, auto repeated) -> decltype(auto) {
    return index ? (reflection.*repeated)(message, field, *index)
                 : (reflection.*single)(message, field);
  };
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      return nb::cast(get(&Reflection::GetBool, &Reflection::GetRepeatedBool));
    case FieldDescriptor::CPPTYPE_INT32:
      return nb::cast(get(&Reflection::GetInt32, &Reflection::GetRepeatedInt32));
    case FieldDescriptor::CPPTYPE_INT64:
      return nb::cast(get(&Reflection::GetInt64, &Reflection::GetRepeatedInt64));
    case FieldDescriptor::CPPTYPE_UINT64:
      return nb::cast(get(&Reflection::GetUInt64, &Reflection::GetRepeatedUInt64));
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return nb::cast(get(&Reflection::GetDouble, &Reflection::GetRepeatedDouble));
    case FieldDescriptor::CPPTYPE_STRING:
      return nb::cast(get(&Reflection::GetString, &Reflection::GetRepeatedString));
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return ToDict(index ? reflection.GetRepeatedMessage(message, field, *index)
                          : reflection.GetMessage(message, field));
    default:
      throw std::logic_error("ToDict does not know the type of " + std::string(field->name()));
  }
}

// In a status, a tensor stands for a column and has no data.
nb::dict ColumnToDict(const v1::Tensor& tensor) {
  nb::dict column;
  column["name"] = tensor.name();
  column["dtype"] =
      IsDType(tensor.dtype()) ? NameOf(static_cast<DType>(tensor.dtype())) : "unknown";
  column["shape"] = nb::tuple(nb::cast(Shape(tensor.shape().begin(), tensor.shape().end())));
  return column;
}

}  // namespace

Status FillOptions(nb::handle options, Message& message) {
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  for (const auto [key, value] : nb::borrow<nb::dict>(options)) {
    const std::string name = nb::str(key).c_str();
    const FieldDescriptor* field = type.FindFieldByName(name);
    if (field == nullptr) return UnknownOption(name, type);
    if (value.is_none()) continue;
    auto set = field->is_repeated() ? SetTexts : SetScalar;
    if (field->message_type() != nullptr) set = field->is_repeated() ? SetMessages : SetMessage;
    if (field->is_map()) set = SetSections;
    FOREBAY_TRY(set(value, field, message));
  }
  return OkStatus();
}

nb::dict ToDict(const Message& message) {
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  if (&type == v1::Tensor::descriptor())
    return ColumnToDict(static_cast<const v1::Tensor&>(message));
  const Reflection& reflection = *message.GetReflection();
  nb::dict result;
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor* field = type.field(i);
    nb::object value = nb::none();
    if (field->is_repeated()) {
      nb::list items;
      for (int item = 0; item < reflection.FieldSize(message, field); ++item) {
        items.append(ValueOf(message, field, item));
      }
      value = items;
    } else if (!field->has_presence() || reflection.HasField(message, field)) {
      value = ValueOf(message, field, std::nullopt);
    }
    result[std::string(field->name()).c_str()] = value;
  }
  return result;
}

}  // namespace forebay::python
