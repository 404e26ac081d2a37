#include "server/request_dedup_cache.h"

#include "core/util/text.h"
#include "forebay/v1/checkpoint.pb.h"

namespace forebay::server {
namespace {

constexpr size_t kMaxSenders = 16384;
// The newest sample is kept whatever its size.
constexpr int64_t kMaxSampleBytes = 256 << 20;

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
  FOREBAY_ASSIGN(const Entry* const receipt, Find(id));
  if (receipt == nullptr) return false;
  if (receipt->sample || !response.ParseFromString(receipt->answer)) return UsedForAnother(id);
  return true;
}

StatusOr<std::optional<Batch>> RequestDedupCache::RepeatSample(const v1::RequestId& id) const {
  FOREBAY_ASSIGN(const Entry* const receipt, Find(id));
  if (receipt == nullptr) return std::optional<Batch>();
  if (!receipt->sample) return UsedForAnother(id);
  return receipt->sample;
}

void RequestDedupCache::Keep(const v1::RequestId& id, const google::protobuf::Message& response) {
  if (!id.sender().empty()) Add({id.sender(), id.number(), response.SerializeAsString()});
}

void RequestDedupCache::KeepSample(const v1::RequestId& id, Batch sample) {
  if (!id.sender().empty()) Add({id.sender(), id.number(), "", std::move(sample)});
}

void RequestDedupCache::Add(Entry receipt) {
  if (const auto last = by_sender_.find(receipt.sender); last != by_sender_.end())
    Drop(last->second);
  if (entries_.size() == kMaxSenders) Drop(entries_.begin());
  if (receipt.sample) {
    sample_bytes_ += receipt.sample->bytes();
    for (auto old = entries_.begin(); old != entries_.end() && sample_bytes_ > kMaxSampleBytes;) {
      old->sample ? Drop(old++) : void(++old);
    }
  }
  const auto added = entries_.insert(entries_.end(), std::move(receipt));
  by_sender_[added->sender] = added;
}

void RequestDedupCache::Drop(std::list<Entry>::iterator receipt) {
  if (receipt->sample) sample_bytes_ -= receipt->sample->bytes();
  by_sender_.erase(receipt->sender);
  entries_.erase(receipt);
}

void RequestDedupCache::Save(v1::SavedCatalog& saved, Attachments& attachments) const {
  for (const Entry& receipt : entries_) {
    v1::SavedReceipt& entry = *saved.add_receipts();
    entry.set_sender(receipt.sender);
    entry.set_number(receipt.number);
    entry.set_answer(receipt.answer);
    if (receipt.sample) entry.set_sample(attachments.Add(*receipt.sample));
  }
}

Status RequestDedupCache::Restore(const v1::SavedCatalog& saved, const Attachments& attachments) {
  for (const v1::SavedReceipt& entry : saved.receipts()) {
    Entry receipt = {entry.sender(), entry.number(), entry.answer()};
    if (entry.has_sample()) {
      FOREBAY_ASSIGN(receipt.sample, attachments.Get(entry.sample()));
    }
    Add(std::move(receipt));
  }
  return OkStatus();
}

}  // namespace forebay::server
