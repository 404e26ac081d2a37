#include "server/config/option_changes.h"

#include <algorithm>
#include <cmath>

#include "core/util/text.h"
#include "core/wire/option_names.h"
#include "fmt/ranges.h"
#include "google/protobuf/text_format.h"
#include "server/config/options.h"

namespace forebay::server {
namespace {

using ProtoMessage = google::protobuf::Message;
using OptionField = google::protobuf::FieldDescriptor;

// None of these touches the meaning of what is stored.
OptionNames ChangeableOptions(const ProtoMessage& options) {
  if (options.GetDescriptor() == v1::CollectorOptions::descriptor()) {
    return {"total_frames", "stall_timeout", "preemptive_threshold", "preemption_grace"};
  }
  return {"capacity", "frame_capacity",     "alpha",    "eps",
          "min_size", "samples_per_insert", "tolerance"};
}

bool IsNamed(const OptionNames& names, std::string_view name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

std::string FieldText(const ProtoMessage& message, const OptionField* field) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  if (field->has_presence() && !reflection.HasField(message, field)) return "unset";
  const auto element = [&](int index) {
    std::string text;
    google::protobuf::TextFormat::Printer printer;
    printer.SetSingleLineMode(true);
    printer.PrintFieldValueToString(message, field, index, &text);
    return text.substr(0, text.find_last_not_of(' ') + 1);
  };
  if (!field->is_repeated()) return element(-1);
  std::string list;
  for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
    list += (i == 0 ? "" : ", ") + element(i);
  }
  return fmt::format("[{}]", list);
}

// In the order of the message's fields.
OptionNames DifferingOptions(const ProtoMessage& a, const ProtoMessage& b, bool changeable) {
  const OptionNames can_change = ChangeableOptions(a);
  const google::protobuf::Descriptor& type = *a.GetDescriptor();
  OptionNames names;
  for (int i = 0; i < type.field_count(); ++i) {
    const std::string name(type.field(i)->name());
    if (IsNamed(can_change, name) == changeable &&
        FieldText(a, type.field(i)) != FieldText(b, type.field(i))) {
      names.push_back(name);
    }
  }
  return names;
}

std::string DifferenceText(const ProtoMessage& existing, const ProtoMessage& wanted,
                           const std::string& name) {
  const OptionField* const field = existing.GetDescriptor()->FindFieldByName(name);
  return fmt::format("it exists with {} {}, not {}", name, FieldText(existing, field),
                     FieldText(wanted, field));
}

// Moves the named fields of `wanted` into `options`.
template <typename Options>
Status TakeOptions(Options wanted, const OptionNames& names, Options& options) {
  std::vector<const OptionField*> fields;
  for (const std::string& name : names) {
    const OptionField* const field = Options::descriptor()->FindFieldByName(name);
    if (field == nullptr) {
      return Invalid("there is no option {}; configure changes {}", Quote(name),
                     fmt::join(ChangeableOptions(options), ", "));
    }
    if (std::find(fields.begin(), fields.end(), field) == fields.end()) fields.push_back(field);
  }
  Options::GetReflection()->SwapFields(&options, &wanted, fields);
  return OkStatus();
}

template <typename Options>
StatusOr<Options> ResolveChanged(const Options& current, const Options& changed) {
  StatusOr<Options> resolved = Resolve(changed);
  // An option that cannot change is the better thing to name, also if it made others invalid.
  const Options& compared = resolved.ok() ? *resolved : changed;
  const OptionNames fixed = DifferingOptions(current, compared, /*changeable=*/false);
  if (fixed.empty()) return resolved;
  return Invalid("{}, and that option cannot change; configure changes {}",
                 DifferenceText(current, compared, fixed[0]),
                 fmt::join(ChangeableOptions(current), ", "));
}

}  // namespace

OptionNames NamesOfSetOptions(const ProtoMessage& options) {
  std::vector<const OptionField*> fields;
  options.GetReflection()->ListFields(options, &fields);
  OptionNames names;
  for (const OptionField* field : fields) names.emplace_back(field->name());
  return names;
}

StatusOr<v1::TableOptions> WithChanges(const v1::TableOptions& current,
                                       const v1::TableOptions& wanted, const OptionNames& names) {
  v1::TableOptions defaults = current;
  defaults.clear_tolerance();
  defaults.clear_frame_capacity();
  FOREBAY_ASSIGN(defaults, Resolve(defaults));
  v1::TableOptions changed = current;
  FOREBAY_TRY(TakeOptions(wanted, names, changed));
  if (!IsNamed(names, "tolerance") &&
      (current.tolerance() == defaults.tolerance() || !changed.has_samples_per_insert())) {
    changed.clear_tolerance();
  }
  if (!IsNamed(names, "frame_capacity") && current.has_frame_capacity() &&
      changed.capacity() != current.capacity()) {
    changed.clear_frame_capacity();
    // One that was chosen keeps its images for each frame.
    if (current.frame_capacity() != defaults.frame_capacity()) {
      const double scaled = std::ceil(static_cast<double>(current.frame_capacity()) *
                                      static_cast<double>(changed.capacity()) /
                                      static_cast<double>(current.capacity()));
      changed.set_frame_capacity(
          static_cast<int64_t>(std::clamp(scaled, 4.0 * current.frame_stack(), 1e18)));
    }
  }
  return ResolveChanged(current, changed);
}

StatusOr<v1::CollectorOptions> WithChanges(const v1::CollectorOptions& current,
                                           const v1::CollectorOptions& wanted,
                                           const OptionNames& names) {
  v1::CollectorOptions changed = current;
  FOREBAY_TRY(TakeOptions(wanted, names, changed));
  return ResolveChanged(current, changed);
}

// The file's own tolerance and frame_capacity count whenever an option that they depend on does.
OptionNames EditedOptions(const v1::TableOptions& before, const v1::TableOptions& after) {
  OptionNames names = DifferingOptions(before, after, /*changeable=*/true);
  if (IsNamed(names, "capacity")) names.emplace_back("frame_capacity");
  if (IsNamed(names, "samples_per_insert") || IsNamed(names, "tolerance") ||
      (IsNamed(names, "min_size") && after.has_samples_per_insert())) {
    names.insert(names.end(), {"samples_per_insert", "tolerance"});
  }
  return names;
}

OptionNames EditedOptions(const v1::CollectorOptions& before, const v1::CollectorOptions& after) {
  return DifferingOptions(before, after, /*changeable=*/true);
}

Status ExpectSameFixedOptions(const ProtoMessage& existing, const ProtoMessage& wanted) {
  const OptionNames names = DifferingOptions(existing, wanted, /*changeable=*/false);
  if (names.empty()) return OkStatus();
  return Error(StatusCode::kAlreadyExists,
               "{}; configure cannot change that option, so keep its value or choose another name",
               DifferenceText(existing, wanted, names[0]));
}

Status ExpectSameOptions(const ProtoMessage& existing, const ProtoMessage& wanted) {
  FOREBAY_TRY(ExpectSameFixedOptions(existing, wanted));
  const OptionNames names = DifferingOptions(existing, wanted, /*changeable=*/true);
  if (names.empty()) return OkStatus();
  return Error(
      StatusCode::kAlreadyExists,
      "{}; get it with client.table(name) or client.collector(name), and call configure on it "
      "to change {}",
      DifferenceText(existing, wanted, names[0]), fmt::join(names, ", "));
}

}  // namespace forebay::server
