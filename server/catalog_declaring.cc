// The tables and collectors of the config file.

#include "server/catalog.h"
#include "server/config/option_changes.h"
#include "server/config/options.h"

namespace forebay::server {
namespace {

// Brings a restored table or collector in line with its section. An option that the file has not
// changed since `declared` keeps its value, which a call of configure may have given it.
template <typename Item, typename Options>
Status ApplyEdits(Item& item, const Options& wanted,
                  const google::protobuf::Map<std::string, Options>& declared) {
  const DomainLock entered({item.domain()});
  if (const Status same = ExpectSameFixedOptions(item.options(), wanted); !same.ok()) {
    return Within("the configuration differs from the checkpoint", item.Named(same));
  }
  const auto last = declared.find(item.name());
  const OptionNames edited =
      EditedOptions(last == declared.end() ? item.options() : last->second, wanted);
  if (edited.empty()) return OkStatus();
  // No checkpoint is under way yet, so a table never has to wait.
  if constexpr (std::is_same_v<Item, Table>) {
    return item.Configure(wanted, edited).status();
  } else {
    return item.Configure(wanted, edited);
  }
}

}  // namespace

Status Catalog::Declare(const v1::ServerOptions& options) {
  v1::ServerOptions declared;
  for (const auto& section : options.tables()) {
    const std::string& name = section.first;
    if (!FindTable(name).ok()) FOREBAY_TRY(CreateTable(name, section.second).status());
    FOREBAY_ASSIGN((*declared.mutable_tables())[name], Resolve(section.second));
    FOREBAY_TRY(ApplyEdits(**FindTable(name), declared.tables().at(name), declared_.tables()));
  }
  for (const auto& section : options.collectors()) {
    const std::string& name = section.first;
    if (!FindCollector(name).ok()) FOREBAY_TRY(CreateCollector(name, section.second).status());
    FOREBAY_ASSIGN((*declared.mutable_collectors())[name], Resolve(section.second));
    FOREBAY_TRY(
        ApplyEdits(**FindCollector(name), declared.collectors().at(name), declared_.collectors()));
  }
  declared_ = std::move(declared);
  return OkStatus();
}

}  // namespace forebay::server
