#include "server/request_dedup_cache.h"

#include "core/util/text.h"
#include "forebay/v1/checkpoint.pb.h"

namespace forebay::server {
namespace {

constexpr size_t kMaxSenders = 16384;

Status UsedForAnother(const v1::RequestId& id) {
  return Invalid("sender {} has used the number {} for another request", Quote(id.sender()),
                 id.number());
}

}  // namespace

StatusOr<const RequestDedupCache::Entry*> RequestDedupCache::Find(const v1::RequestId& id) const {
  if (id.sender().empty()) return nullptr;
  FOREBAY_TRY(CheckName("sender", id.sender()));
  const auto found = by_sender_.find(id.sender());
  if (found == by_sender_.end() || id.number() > found->second->number) return nullptr;
  if (id.number() == found->second->number) return &*found->second;
  return Error(StatusCode::kFailedPrecondition,
               "request {} of sender {} comes after its request {}; nothing was done", id.number(),
               Quote(id.sender()), found->second->number);
}

StatusOr<bool> RequestDedupCache::Repeat(const v1::RequestId& id,
                                         google::protobuf::Message& response) const {
  MutexLock lock(mutex_);
  FOREBAY_ASSIGN(const Entry* const entry, Find(id));
  if (entry == nullptr) return false;
  if (entry->sample || !response.ParseFromString(entry->answer)) return UsedForAnother(id);
  return true;
}

StatusOr<std::optional<Batch>> RequestDedupCache::RepeatSample(const v1::RequestId& id) const {
  MutexLock lock(mutex_);
  FOREBAY_ASSIGN(const Entry* const entry, Find(id));
  if (entry == nullptr) return std::optional<Batch>();
  if (!entry->sample) return UsedForAnother(id);
  return entry->sample;
}

void RequestDedupCache::Keep(const v1::RequestId& id, const google::protobuf::Message& response) {
  if (!id.sender().empty()) Add({id.sender(), id.number(), response.SerializeAsString()});
}

void RequestDedupCache::KeepSample(const v1::RequestId& id, Batch sample, int64_t max_bytes) {
  if (!id.sender().empty()) Add({id.sender(), id.number(), "", std::move(sample)}, max_bytes);
}

bool RequestDedupCache::Has(const v1::RequestId& id) const {
  MutexLock lock(mutex_);
  return Find(id).value_or(nullptr) != nullptr;
}

bool RequestDedupCache::LastIsAfter(const v1::RequestId& id, const v1::RequestId& up_to) const {
  MutexLock lock(mutex_);
  const auto last = by_sender_.find(id.sender());
  return last != by_sender_.end() && id.sender() == up_to.sender() &&
         last->second->number > id.number() && last->second->number <= up_to.number();
}

void RequestDedupCache::Clear() {
  MutexLock lock(mutex_);
  while (!entries_.empty()) Drop(entries_.begin());
}

void RequestDedupCache::Add(Entry entry, int64_t max_sample_bytes) {
  MutexLock lock(mutex_);
  if (const auto last = by_sender_.find(entry.sender); last != by_sender_.end()) {
    // A request that was given up can end after its sender's next, in another domain.
    if (last->second->number > entry.number) return;
    Drop(last->second);
  }
  if (entries_.size() == kMaxSenders) Drop(entries_.begin());
  if (entry.sample) {
    sample_bytes_ += entry.sample->bytes();
    for (auto old = entries_.begin(); old != entries_.end() && sample_bytes_ > max_sample_bytes;) {
      old->sample ? Drop(old++) : void(++old);
    }
  }
  const auto added = entries_.insert(entries_.end(), std::move(entry));
  by_sender_[added->sender] = added;
}

void RequestDedupCache::Drop(std::list<Entry>::iterator entry) {
  if (entry->sample) sample_bytes_ -= entry->sample->bytes();
  by_sender_.erase(entry->sender);
  entries_.erase(entry);
}

void RequestDedupCache::Save(v1::SavedCatalog& saved, Attachments& attachments) const {
  MutexLock lock(mutex_);
  for (const Entry& entry : entries_) {
    v1::SavedReceipt& kept = *saved.add_receipts();
    kept.set_sender(entry.sender);
    kept.set_number(entry.number);
    kept.set_answer(entry.answer);
    if (entry.sample) kept.set_sample(attachments.Add(*entry.sample));
  }
}

Status RequestDedupCache::Restore(const v1::SavedCatalog& saved, const Attachments& attachments) {
  for (const v1::SavedReceipt& kept : saved.receipts()) {
    Entry entry = {kept.sender(), kept.number(), kept.answer()};
    if (kept.has_sample()) {
      FOREBAY_ASSIGN(entry.sample, attachments.Get(kept.sample()));
    }
    Add(std::move(entry));
  }
  return OkStatus();
}

}  // namespace forebay::server
