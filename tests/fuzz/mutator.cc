#include "tests/fuzz/mutator.h"

#include <array>
#include <cstring>
#include <limits>

#include "absl/strings/str_split.h"

namespace forebay::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Reflection;

// Sizes in between are left out: they are allowed, and only take long.
int64_t NextInteger(int64_t last, Random& random) {
  constexpr std::array<int64_t, 9> kEdges = {INT32_MAX,        INT32_MIN,        int64_t{1} << 31,
                                             int64_t{1} << 32, int64_t{1} << 40, int64_t{1} << 61,
                                             INT64_MAX - 1,    INT64_MAX,        INT64_MIN};
  switch (random.Below(8)) {
    case 0:
      return AnyOf(kEdges, random);
    case 1:
      return random.Below(70);
    case 2:
    case 3:
      return static_cast<int64_t>(static_cast<uint64_t>(last) + random.Below(5) - 2);
    default:
      return random.Below(10) - 2;
  }
}

double NextReal(Random& random) {
  using Limits = std::numeric_limits<double>;
  constexpr std::array kEdges = {Limits::quiet_NaN(),
                                 Limits::infinity(),
                                 -Limits::infinity(),
                                 Limits::max(),
                                 Limits::denorm_min(),
                                 1e60,
                                 1e19,
                                 1e-300,
                                 -1.0};
  return random.Below(3) == 0 ? AnyOf(kEdges, random) : static_cast<double>(random.Below(17)) / 4;
}

std::string NextText(std::string last, Random& random) {
  static const auto* const kWords = new std::vector<std::string>(absl::StrSplit(
      " t u c d a b ? cpu cpu:1 cuda auto uniform prioritized fifo lifo max_heap min_heap none "
      "without_replacement sync async stack 0 -1 fixed elastic continue raise batch table bool "
      "uint8 int32 int64 float16 bfloat16 float32 float64 observation next/observation action "
      "observation/x priority state next/state next/reward next/done next/terminated "
      "next/truncated next/steps next/discount collector/traj_ids collector/step collector/worker "
      "collector/policy_version collector/mask collector/cut sample/key sample/mask sample/weight "
      "{} %s ../x \n",
      ' '));
  if (random.Below(8) != 0) return AnyOf(*kWords, random);
  last.append(random.Below(2) == 0 ? 1 : 250, static_cast<char>(random.Below(128)));
  return last;
}

// Of a repeated field, or of a single one if `index` is -1.
void ChangeValue(Message& message, const FieldDescriptor* field, int index, Random& random) {
  const Reflection& access = *message.GetReflection();
  const auto change = [&](auto get, auto set, auto get_at, auto set_at, auto next) {
    using Value = decltype((access.*get)(message, field));
    if (index < 0) {
      (access.*set)(&message, field, static_cast<Value>(next((access.*get)(message, field))));
    } else {
      (access.*set_at)(&message, field, index,
                       static_cast<Value>(next((access.*get_at)(message, field, index))));
    }
  };
  const auto integer = [&](auto last) { return NextInteger(static_cast<int64_t>(last), random); };
  const auto text = [&](std::string last) {
    if (field->type() == FieldDescriptor::TYPE_STRING) return NextText(std::move(last), random);
    MutateBytes(last, random);
    return last;
  };
#define FOREBAY_CHANGE(Kind, next)                                                       \
  change(&Reflection::Get##Kind, &Reflection::Set##Kind, &Reflection::GetRepeated##Kind, \
         &Reflection::SetRepeated##Kind, next)
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return FOREBAY_CHANGE(Int32, integer);
    case FieldDescriptor::CPPTYPE_INT64:
      return FOREBAY_CHANGE(Int64, integer);
    case FieldDescriptor::CPPTYPE_UINT64:
      return FOREBAY_CHANGE(UInt64, integer);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return FOREBAY_CHANGE(Double, [&](double) { return NextReal(random); });
    case FieldDescriptor::CPPTYPE_BOOL:
      return FOREBAY_CHANGE(Bool, [](bool last) { return !last; });
    case FieldDescriptor::CPPTYPE_ENUM:
      return FOREBAY_CHANGE(EnumValue, [&](int) { return random.Below(16); });
    case FieldDescriptor::CPPTYPE_STRING:
      if (index < 0)
        return access.SetString(&message, field, text(access.GetString(message, field)));
      return access.SetRepeatedString(&message, field, index,
                                      text(access.GetRepeatedString(message, field, index)));
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return Mutate(index < 0 ? *access.MutableMessage(&message, field)
                              : *access.MutableRepeatedMessage(&message, field, index),
                    random);
    default:
      return;
  }
#undef FOREBAY_CHANGE
}

// An empty element, or a copy of a message that is there.
void Append(Message& message, const FieldDescriptor* field, Random& random) {
  const Reflection& access = *message.GetReflection();
  const int size = access.FieldSize(message, field);
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return access.AddInt32(&message, field, 0);
    case FieldDescriptor::CPPTYPE_INT64:
      return access.AddInt64(&message, field, 0);
    case FieldDescriptor::CPPTYPE_UINT64:
      return access.AddUInt64(&message, field, 0);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return access.AddDouble(&message, field, 0);
    case FieldDescriptor::CPPTYPE_STRING:
      return access.AddString(&message, field, "");
    case FieldDescriptor::CPPTYPE_MESSAGE: {
      Message& added = *access.AddMessage(&message, field);
      if (size == 0) return;
      return added.CopyFrom(
          access.GetRepeatedMessage(message, field, static_cast<int>(random.Below(size))));
    }
    default:
      return;
  }
}

void ChangeField(Message& message, const FieldDescriptor* field, Random& random) {
  const Reflection& access = *message.GetReflection();
  if (random.Below(12) == 0) return access.ClearField(&message, field);
  if (!field->is_repeated()) return ChangeValue(message, field, -1, random);
  const int size = access.FieldSize(message, field);
  const int index = static_cast<int>(random.Below(size));
  const int64_t choice = size == 0 ? 0 : random.Below(6);
  if (choice == 0) {
    Append(message, field, random);
    if (access.FieldSize(message, field) > size) ChangeValue(message, field, size, random);
  } else if (choice <= 2) {
    access.SwapElements(&message, field, index, size - 1);
    if (choice == 2) access.RemoveLast(&message, field);
  } else {
    ChangeValue(message, field, index, random);
  }
}

}  // namespace

void ForEachMessage(Message& root, const std::function<void(Message&)>& visit) {
  visit(root);
  const Reflection& access = *root.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  access.ListFields(root, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr) continue;
    if (!field->is_repeated()) ForEachMessage(*access.MutableMessage(&root, field), visit);
    for (int i = 0; field->is_repeated() && i < access.FieldSize(root, field); ++i) {
      ForEachMessage(*access.MutableRepeatedMessage(&root, field, i), visit);
    }
  }
}

void Mutate(Message& root, Random& random) {
  // A message is picked by its kind, or tensors would crowd the others out.
  std::vector<Message*> all;
  ForEachMessage(root, [&](Message& message) { all.push_back(&message); });
  Message* picked = AnyOf(all, random);
  for (int tries = 0; tries < 2 && picked->GetDescriptor()->name() == "Tensor"; ++tries) {
    picked = AnyOf(all, random);
  }
  std::vector<const FieldDescriptor*> fields;
  picked->GetReflection()->ListFields(*picked, &fields);
  if (fields.empty() || random.Below(2) == 0) {
    const google::protobuf::Descriptor& type = *picked->GetDescriptor();
    for (int i = 0; i < type.field_count(); ++i) fields.push_back(type.field(i));
  }
  if (!fields.empty()) ChangeField(*picked, AnyOf(fields, random), random);
}

void MutateBytes(std::string& bytes, Random& random) {
  const int64_t size = std::ssize(bytes);
  const int64_t width = int64_t{1} << random.Below(4);
  if (size < width || random.Below(8) == 0) {
    bytes.resize(random.Below(size + 10), static_cast<char>(random.Below(3)));
  } else if (random.Below(4) == 0) {
    AnyOf(bytes, random) ^= static_cast<char>(1 << random.Below(8));
  } else {
    // Most bytes are arrays of indexes or keys.
    char* const element = bytes.data() + random.Below(size / width) * width;
    int64_t value = 0;
    std::memcpy(&value, element, width);
    value = NextInteger(value, random);
    std::memcpy(element, &value, width);
  }
}

}  // namespace forebay::fuzz
