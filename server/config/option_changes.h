#pragma once

#include <string>
#include <vector>

#include "core/util/status.h"
#include "forebay/v1/options.pb.h"

// Which options of an existing table or collector can change, and what a change makes of the rest.
namespace forebay::server {

// Names of fields of an options message.
using OptionNames = std::vector<std::string>;

OptionNames NamesOfSetOptions(const google::protobuf::Message& options);

// Each returns `current`, which is resolved, with the named fields taken from `wanted`, resolved
// again. An option whose default follows from another, such as tolerance, keeps following it.
StatusOr<v1::TableOptions> WithChanges(const v1::TableOptions& current,
                                       const v1::TableOptions& wanted, const OptionNames& names);
StatusOr<v1::CollectorOptions> WithChanges(const v1::CollectorOptions& current,
                                           const v1::CollectorOptions& wanted,
                                           const OptionNames& names);

// The changeable options that an edit of the config file has touched. Both sides are resolved.
OptionNames EditedOptions(const v1::TableOptions& before, const v1::TableOptions& after);
OptionNames EditedOptions(const v1::CollectorOptions& before, const v1::CollectorOptions& after);

// Both fail with kAlreadyExists and a difference between two resolved messages. The second looks
// only at the options that cannot change.
Status ExpectSameOptions(const google::protobuf::Message& existing,
                         const google::protobuf::Message& wanted);
Status ExpectSameFixedOptions(const google::protobuf::Message& existing,
                              const google::protobuf::Message& wanted);

}  // namespace forebay::server
