#include "core/wire/option_names.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "absl/strings/ascii.h"
#include "core/util/text.h"
#include "forebay/v1/options.pb.h"

namespace forebay {
namespace {

// How many letters must be added, dropped, changed or swapped with a neighbour.
size_t TypingDistance(std::string_view typed, std::string_view right) {
  std::vector<size_t> row(right.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> above = row;
  std::vector<size_t> two_above = row;
  for (size_t i = 1; i <= typed.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= right.size(); ++j) {
      const size_t change = typed[i - 1] == right[j - 1] ? 0 : 1;
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + change});
      if (i > 1 && j > 1 && typed[i - 1] == right[j - 2] && typed[i - 2] == right[j - 1]) {
        row[j] = std::min(row[j], two_above[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

std::vector<const google::protobuf::FieldDescriptor*> OptionsMeantBy(
    std::string_view name, const google::protobuf::Descriptor& type) {
  // `type` comes first, and so wins a tie.
  std::vector<const google::protobuf::Descriptor*> owners = {&type};
  const std::array sections = {v1::ServerOptions::descriptor(), v1::TableOptions::descriptor(),
                               v1::CollectorOptions::descriptor()};
  if (std::find(sections.begin(), sections.end(), &type) != sections.end()) {
    std::remove_copy(sections.begin(), sections.end(), std::back_inserter(owners), &type);
  }
  std::string typed = absl::AsciiStrToLower(std::string(name));
  std::replace(typed.begin(), typed.end(), '-', '_');

  std::vector<const google::protobuf::FieldDescriptor*> meant;
  // With more than a third of it wrong, a name is another word, and a hint would mislead.
  size_t to_beat = std::max<size_t>(1, typed.size() / 3) + 1;
  for (const google::protobuf::Descriptor* owner : owners) {
    for (int i = 0; i < owner->field_count(); ++i) {
      const google::protobuf::FieldDescriptor* field = owner->field(i);
      if (owner != &type && field->is_map()) continue;
      const size_t distance = TypingDistance(typed, std::string(field->name()));
      if (distance < to_beat) {
        to_beat = distance;
        meant = {field};
      } else if (!meant.empty() && meant[0]->containing_type() != &type &&
                 meant[0]->name() == field->name()) {
        meant.push_back(field);
      }
    }
  }
  return meant;
}

std::string QuoteOptionNames(const google::protobuf::Descriptor& type) {
  std::vector<std::string> names(type.field_count());
  for (int i = 0; i < type.field_count(); ++i) names[i] = type.field(i)->name();
  return QuoteAll(names);
}

}  // namespace forebay
