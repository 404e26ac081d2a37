#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/util/random.h"
#include "google/protobuf/message.h"

// Changed bytes seldom parse, so inputs are changed as messages.
namespace forebay::fuzz {

using Message = google::protobuf::Message;

// `visit` sees a message before those inside it.
void ForEachMessage(Message& root, const std::function<void(Message&)>& visit);

// Changes one field, at any depth.
void Mutate(Message& root, Random& random);
void MutateBytes(std::string& bytes, Random& random);

template <typename Items>
auto& AnyOf(Items& items, Random& random) {
  return items[random.Below(std::ssize(items))];
}

}  // namespace forebay::fuzz
