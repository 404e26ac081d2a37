#pragma once

#include "core/util/status.h"
#include "forebay/v1/options.pb.h"

// The options that name one of a few choices. They are text in files and on the wire, are parsed
// once, when a table or collector is made, and never change.
namespace forebay::server {

enum class SelectorKind {
  kUniform,
  kPrioritized,
  kFifo,
  kLifo,
  kMaxHeap,
  kMinHeap,
  // Only for a sampler.
  kWithoutReplacement,
  // Only for a remover.
  kNone,
};

constexpr bool UsesPriorities(SelectorKind kind) {
  return kind == SelectorKind::kPrioritized || kind == SelectorKind::kMaxHeap ||
         kind == SelectorKind::kMinHeap;
}

struct TableKinds {
  // The options have their defaults filled in.
  static StatusOr<TableKinds> Parse(const v1::TableOptions& options);

  bool has_remover() const { return remover != SelectorKind::kNone; }
  bool uses_priorities() const { return UsesPriorities(sampler) || UsesPriorities(remover); }

  SelectorKind sampler;
  SelectorKind remover;
};

// As cat_results: "stack", "0" and "-1".
enum class CatResults { kStack, kFirstAxis, kLastAxis };

struct CollectorKinds {
  // The options have their defaults filled in.
  static StatusOr<CollectorKinds> Parse(const v1::CollectorOptions& options);

  bool sync = true;
  bool raises_on_worker_failure = false;
  // Only for a sync collector.
  bool elastic = false;
  CatResults cat_results = CatResults::kStack;
};

}  // namespace forebay::server
