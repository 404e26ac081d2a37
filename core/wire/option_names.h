#pragma once

#include <google/protobuf/descriptor.h>

#include <string>
#include <string_view>
#include <vector>

// For errors about a name that a message of options.proto does not have.
namespace forebay {

// The fields that `name` most likely stands for, which all have one name: a field of `type` that is
// spelt nearly so, or else those of the daemon's, a table's or a collector's options, if `type` is
// another of these three. Empty if nothing is near.
std::vector<const google::protobuf::FieldDescriptor*> OptionsMeantBy(
    std::string_view name, const google::protobuf::Descriptor& type);

// Each field's name in quotes, with commas between.
std::string QuoteOptionNames(const google::protobuf::Descriptor& type);

}  // namespace forebay
