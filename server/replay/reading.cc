#include "server/replay/reading.h"

#include <algorithm>

#include "core/data/columns.h"
#include "core/util/out_of_memory.h"
#include "core/wire/codec.h"

namespace forebay::server {
namespace {

// The keys of the frames that `wanted` takes, rising. A table whose frames leave in order has few
// runs.
template <typename Predicate>
std::vector<KeyRange> RunsOfKeys(const Keys& keys, Predicate wanted) {
  std::vector<KeyRange> runs;
  for (Slot slot = 0; slot < keys.slots_used(); ++slot) {
    const int64_t key = keys.KeyOf(slot);
    if (key < 0 || !wanted(slot)) continue;
    if (runs.empty() || runs.back().end != key) runs.push_back({key, key});
    ++runs.back().end;
  }
  std::ranges::sort(runs, {}, &KeyRange::first);
  return runs;
}

// Spares a trainer that asks for the newest frames at each step a pass over the table.
bool HoldsLastWritten(const Keys& keys, int64_t count) {
  for (int64_t back = 1; back <= count; ++back) {
    if (keys.Find(keys.next_key() - back) == kNoSlot) return false;
  }
  return true;
}

StatusOr<std::vector<KeyRange>> RunsFor(const Table& table, const v1::ListKeysRequest& request) {
  if (request.kind() == v1::ListKeysRequest::OWNED) return table.key_ranges().Owned();
  if (table.contents() == nullptr) return std::vector<KeyRange>();
  const Contents& contents = *table.contents();
  const Keys& keys = contents.keys();
  if (request.kind() == v1::ListKeysRequest::FRAMES) {
    if (request.has_newest() && HoldsLastWritten(keys, request.newest()))
      return std::vector<KeyRange>{{keys.next_key() - request.newest(), keys.next_key()}};
    return RunsOfKeys(keys, [](Slot /*slot*/) { return true; });
  }
  const bool partial = request.kind() == v1::ListKeysRequest::RUN_ENDS;
  const Links& links = contents.links();
  FOREBAY_TRY(
      links.Check(partial ? Query{.slice_len = 2} : Query{.episodes = true}, contents.schema()));
  return RunsOfKeys(
      keys, [&](Slot slot) { return partial ? links[slot].After() == kNoSlot : links[slot].done; });
}

// The slot of each row.
StatusOr<std::vector<int64_t>> PlanRead(const Contents& contents,
                                        const v1::GetFramesRequest& request) {
  std::vector<Slot> slots = contents.keys().FindAll(SpanOf(request.keys()));
  if (request.kind() == v1::GetFramesRequest::STORED) std::erase(slots, kNoSlot);
  const bool whole = request.kind() == v1::GetFramesRequest::EPISODE;
  if (!whole && request.kind() != v1::GetFramesRequest::RUN)
    return std::vector<int64_t>(slots.begin(), slots.end());
  if (slots.size() != 1) return Invalid("an episode is named by one key, not {}", slots.size());
  const Links& links = contents.links();
  std::vector<int64_t> plan;
  Slot first = kNoSlot;
  for (Slot slot = slots[0]; slot != kNoSlot; slot = links[slot].Before())
    plan.push_back(first = slot);
  if (whole && first != kNoSlot && !(links[first].begins_episode && links[slots[0]].done))
    plan.clear();
  std::ranges::reverse(plan);
  return plan;
}

ColumnChoice ChoiceFor(const Table& table, const v1::GetFramesRequest& request) {
  ColumnChoice choice = {.stored = {request.columns().begin(), request.columns().end()}};
  const auto add = [&](const char* name) { choice.added.push_back(*column::Fixed(name)); };
  add(column::kKey);
  if (request.kind() == v1::GetFramesRequest::MASKED) add(column::kSampleMask);
  if (request.links()) {
    add(column::kFirst);
    add(column::kPreviousKey);
    if (table.kinds().uses_priorities()) add(column::kCurrentPriority);
  }
  if (request.uncast() && !table.casts()->empty())
    choice.added.push_back({column::kUncast, DType::kInt32, {}});
  return choice;
}

void FillComputed(const Contents& contents, std::span<const int64_t> plan, int32_t scales_id,
                  const Batch& computed) {
  // Padding gets `absent`.
  const auto fill = [&]<typename T>(const char* name, T absent, auto value_of) {
    if (!computed.Has(name)) return;
    std::ranges::transform(plan, computed.data<T>(name), [&](int64_t slot) -> T {
      return slot == kZeroRow ? absent : value_of(static_cast<Slot>(slot));
    });
  };
  const Keys& keys = contents.keys();
  const Links& links = contents.links();
  const bool known = links.KnowsLinks();
  fill(column::kKey, kNoKey, [&](Slot slot) { return keys.KeyOf(slot); });
  fill(column::kSampleMask, false, [](Slot /*slot*/) { return true; });
  fill(column::kUncast, scales_id, [&](Slot /*slot*/) { return scales_id; });
  fill(column::kCurrentPriority, 0.0, [&](Slot slot) { return contents.priority(slot); });
  fill(column::kFirst, false, [&](Slot slot) { return known && links[slot].begins_episode; });
  fill(column::kPreviousKey, kNoKey, [&](Slot slot) {
    const Link& link = links[slot];
    if (known && link.begins_episode && !links.KnowsStarts()) return kUnsureStart;
    if (!known || (link.begins_episode && !links.KnowsEnvs())) return kUnknownKey;
    return link.before == kNoSlot ? kNoKey : keys.KeyOf(link.before);
  });
}

StatusOr<std::optional<Reader::Batches>> Read(const Table& table,
                                              const v1::GetFramesRequest& request,
                                              Borrower& borrower, ResponseBuffer* response_buffer) {
  Contents& contents = *table.contents();
  const Casts casts = request.uncast() ? Casts(TransformList()) : *table.casts();
  FOREBAY_ASSIGN(const Reader reader,
                 Reader::Create(contents, ChoiceFor(table, request), casts, *table.domain()));
  FOREBAY_ASSIGN(const std::vector<int64_t> plan, PlanRead(contents, request));
  const int64_t rows = std::ssize(plan);
  const bool masked = request.kind() == v1::GetFramesRequest::MASKED;
  Shape shape(request.shape().begin(), request.shape().end());
  if (shape.empty() || !masked) shape = {rows};
  if (CountElements(shape).value_or(-1) != rows)
    return Invalid("there are {} keys, which do not fill the shape that was given", rows);
  if (rows == 0) {
    FOREBAY_ASSIGN(Batch empty, Batch::Allocate(reader.schema(), shape));
    return std::optional(Reader::Batches{{std::move(empty)}});
  }
  FOREBAY_TRY(CheckFitsMessage(rows, reader.schema()->row_bytes()));
  // With the plan, and the queue's copy of it.
  const int64_t row_bytes = reader.schema()->row_bytes() + reader.working_bytes() + 16;
  FOREBAY_ASSIGN(MemoryBudget::LoanPtr loan,
                 borrower.Borrow("the read", static_cast<double>(rows * row_bytes)));
  if (loan == nullptr) return std::optional<Reader::Batches>();
  FOREBAY_ASSIGN(const Reader::OutputBlock output,
                 reader.Allocate(shape, 1, response_buffer, std::move(loan)));
  FillComputed(contents, plan, table.casts()->scales_id(), output.computed);
  // A frame that has left keeps the key that was asked for.
  if (masked) std::ranges::copy(request.keys(), output.computed.data<int64_t>(column::kKey));
  FOREBAY_ASSIGN(Reader::Batches read, reader.Read({plan}, output));
  return std::optional(std::move(read));
}

}  // namespace

Status ListKeys(const Table& table, const v1::ListKeysRequest& request, v1::KeyRuns& runs) {
  if (!v1::ListKeysRequest::Kind_IsValid(request.kind())) return Invalid("no such kind of key");
  if (request.newest() < 0) return Invalid("newest is {}; it must be at least 0", request.newest());
  return UnlessOutOfMemory([&]() -> Status {
    FOREBAY_ASSIGN(const std::vector<KeyRange> all, RunsFor(table, request));
    FOREBAY_TRY(CheckFitsMessage(std::ssize(all), sizeof(KeyRange)));
    int64_t left = request.has_newest() ? request.newest() : INT64_MAX;
    auto& bounds = *runs.mutable_bounds();
    for (auto run = all.rbegin(); run != all.rend() && left > 0; ++run) {
      const int64_t count = std::min(left, run->end - run->first);
      left -= count;
      bounds.Add(run->end);
      bounds.Add(run->end - count);
    }
    std::reverse(bounds.begin(), bounds.end());
    return OkStatus();
  });
}

StatusOr<std::optional<Reader::Batches>> ReadFrames(const Table& table,
                                                    const v1::GetFramesRequest& request,
                                                    Borrower& borrower,
                                                    ResponseBuffer* response_buffer) {
  if (!v1::GetFramesRequest::Kind_IsValid(request.kind())) return Invalid("no such kind of read");
  if (table.contents() == nullptr) return absl::FailedPreconditionError("it has no columns yet");
  return UnlessOutOfMemory([&] { return Read(table, request, borrower, response_buffer); });
}

}  // namespace forebay::server
