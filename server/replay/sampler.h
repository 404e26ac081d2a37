#pragma once

#include <memory>
#include <optional>

#include "server/replay/table.h"

namespace forebay::server {

// One caller's place at a table, for single samples and streams alike. Not thread-safe.
class Sampler {
 public:
  static StatusOr<std::unique_ptr<Sampler>> Open(std::shared_ptr<Table> table, int64_t batch_size,
                                                 const v1::DrawOptions& options);
  ~Sampler() { StopWaiting(); }
  Sampler(const Sampler&) = delete;
  Sampler& operator=(const Sampler&) = delete;

  Table& table() const { return *table_; }
  const Query& query() const { return query_; }

  // Whether a batch may be drawn now. If not, the caller counts as waiting.
  StatusOr<bool> Admitted();
  // It waits, and the collectors that have fed the table since deleted_feeders() was `since` have
  // finished or been deleted. If there was none, the table is left to writers, who may yet come.
  bool Exhausted(int64_t since) const {
    const bool was_fed = !table_->feeders().empty() || table_->deleted_feeders() > since;
    return waiter_ && was_fed && table_->FeedersFinished();
  }

  // The rest need it to have been admitted.

  // For episodes, only of their first frames.
  int64_t batch_bytes() const {
    return query_.batch_size * query_.length() * reader_->schema()->row_bytes();
  }
  // One sample for each of the first betas: at least one, and more as far as they are admitted.
  StatusOr<std::vector<Sample>> Draw(std::span<const double> betas, Shipment* shipment = nullptr) {
    return table_->Draw(query_, betas, *reader_, shipment);
  }

 private:
  Sampler(std::shared_ptr<Table> table, Query query)
      : table_(std::move(table)), query_(std::move(query)) {}

  Status Prepare(Contents& contents);
  void StopWaiting();

  const std::shared_ptr<Table> table_;
  const Query query_;
  // Null until the table has a schema.
  std::unique_ptr<Reader> reader_;
  std::optional<WaitCounter::Waiter> waiter_;
};

}  // namespace forebay::server
