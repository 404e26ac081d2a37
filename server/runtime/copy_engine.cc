#include "server/runtime/copy_engine.h"

#include <utility>

namespace forebay::server {

CopyEngine::TicketPtr CopyEngine::Submit(CopyJob job, bool any_order,
                                         std::span<const TicketPtr> after) {
  auto ticket = std::make_shared<Ticket>();
  ticket->pieces_ = job.Split(any_order);
  ticket->job_ = std::move(job);
  // With two cores the other is mostly the client's, so a hand-over pays only for more bytes.
  ticket->is_large_ = ticket->job_.bytes() >= (max_threads_ > 2 ? 1 << 20 : 4 << 20);
  MutexLock lock(mutex_);
  for (const TicketPtr& earlier : after) {
    if (earlier->pieces_done_ == earlier->pieces_) continue;
    earlier->followers_.push_back(ticket);
    ++ticket->blockers_;
  }
  return ticket;
}

void CopyEngine::Start(const TicketPtr& ticket) {
  if (max_threads_ == 0 || !ticket->is_large_) return Help(ticket);
  MutexLock lock(mutex_);
  if (ticket->blockers_ == 0) MakeRunnable(ticket);
}

void CopyEngine::MakeRunnable(TicketPtr ticket) {
  for (size_t i = 0; i < ticket->pieces_ && threads_ < max_threads_; ++i) {
    ++threads_;
    pool_->Run([this] { Serve(); });
  }
  runnable_.push_back(std::move(ticket));
}

void CopyEngine::Help(const TicketPtr& ticket) {
  for (bool more = true; more;) {
    size_t piece = 0;
    {
      MutexLock lock(mutex_);
      if (ticket->blockers_ > 0 || ticket->pieces_begun_ == ticket->pieces_) return;
      piece = ticket->pieces_begun_++;
      more = ticket->pieces_begun_ < ticket->pieces_;
    }
    RunPiece(*ticket, piece);
  }
}

void CopyEngine::RunPiece(Ticket& ticket, size_t piece) {
  Status status = ticket.job_.RunPiece(piece);
  {
    MutexLock lock(mutex_);
    ticket.status_.Update(status);
    if (++ticket.pieces_done_ < ticket.pieces_) return;
    status = ticket.status_;
    for (TicketPtr& follower : std::exchange(ticket.followers_, {})) {
      if (--follower->blockers_ == 0) MakeRunnable(std::move(follower));
    }
  }
  ticket.job_.Clear();
  ticket.Complete(status);
}

void CopyEngine::Serve() {
  for (;;) {
    TicketPtr ticket;
    size_t piece = 0;
    {
      MutexLock lock(mutex_);
      if (runnable_.empty()) {
        --threads_;
        return;
      }
      ticket = std::move(runnable_.front());
      runnable_.pop_front();
      if (ticket->pieces_begun_ == ticket->pieces_) continue;
      piece = ticket->pieces_begun_++;
      if (ticket->pieces_begun_ < ticket->pieces_) runnable_.push_back(ticket);
    }
    RunPiece(*ticket, piece);
  }
}

}  // namespace forebay::server
