#include "server/config/kinds.h"

#include <string>
#include <utility>
#include <vector>

#include "server/checks.h"

namespace forebay::server {
namespace {

template <typename Kind>
using Choices = std::vector<std::pair<std::string, Kind>>;

template <typename Kind>
StatusOr<Kind> Choose(const char* key, const std::string& given, const Choices<Kind>& choices) {
  std::vector<std::string> names;
  for (const auto& [name, kind] : choices) {
    if (name == given) return kind;
    names.push_back(name);
  }
  return OneOf(key, given, names);
}

}  // namespace

StatusOr<TableKinds> TableKinds::Parse(const v1::TableOptions& options) {
  using enum SelectorKind;
  Choices<SelectorKind> choices = {{"uniform", kUniform},
                                   {"prioritized", kPrioritized},
                                   {"fifo", kFifo},
                                   {"lifo", kLifo},
                                   {"max_heap", kMaxHeap},
                                   {"min_heap", kMinHeap},
                                   {"without_replacement", kWithoutReplacement}};
  FOREBAY_ASSIGN(const SelectorKind sampler, Choose("sampler", options.sampler(), choices));
  choices.back() = {"none", kNone};
  FOREBAY_ASSIGN(const SelectorKind remover, Choose("remover", options.remover(), choices));
  return TableKinds{sampler, remover};
}

StatusOr<CollectorKinds> CollectorKinds::Parse(const v1::CollectorOptions& options) {
  using enum CatResults;
  CollectorKinds kinds;
  FOREBAY_ASSIGN(kinds.sync,
                 Choose<bool>("mode", options.mode(), {{"sync", true}, {"async", false}}));
  FOREBAY_ASSIGN(kinds.raises_on_worker_failure,
                 Choose<bool>("on_worker_failure", options.on_worker_failure(),
                              {{"continue", false}, {"raise", true}}));
  if (!kinds.sync) return kinds;
  FOREBAY_ASSIGN(kinds.cat_results,
                 Choose<CatResults>("cat_results", options.cat_results(),
                                    {{"stack", kStack}, {"0", kFirstAxis}, {"-1", kLastAxis}}));
  FOREBAY_ASSIGN(kinds.elastic,
                 Choose<bool>("quota", options.quota(), {{"fixed", false}, {"elastic", true}}));
  return kinds;
}

}  // namespace forebay::server
