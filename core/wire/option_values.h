#pragma once

#include <google/protobuf/message.h>

#include <string_view>

#include "core/util/status.h"

// Sets the numeric fields of options.proto from text.
namespace forebay {

enum class OptionUnit { kNone, kBytes, kSeconds };

OptionUnit UnitOfOption(std::string_view name);

// `field` is a single number. An error names the option, the text and the fix.
Status SetNumberFromText(std::string_view text, const google::protobuf::FieldDescriptor* field,
                         google::protobuf::Message& message);

}  // namespace forebay
