// Which position a worker gets.

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "core/util/log.h"
#include "core/util/random.h"
#include "core/util/text.h"
#include "server/collector/worker_registry.h"

namespace forebay::server {
namespace {

// The most positions that one request can add.
constexpr size_t kMaxAtOnce = 4096;

Status CheckHello(const v1::Hello& hello) {
  if (!hello.identity().empty()) FOREBAY_TRY(CheckName("worker", hello.identity()));
  constexpr size_t kMaxHelloBytes = 4096;
  if (hello.ByteSizeLong() <= kMaxHelloBytes) return OkStatus();
  return Invalid("the worker's Hello has {} bytes; it must have at most {}", hello.ByteSizeLong(),
                 kMaxHelloBytes);
}

bool Overtaken(const v1::Hello& hello, const v1::Hello& known) {
  return hello.attempt() != 0 && hello.attempt() < known.attempt() && hello.host() == known.host();
}

bool SameProcess(const v1::Hello& hello, const v1::Hello& known) {
  return hello.host() == known.host() && hello.pid() == known.pid();
}

}  // namespace

Worker* WorkerRegistry::Find(const std::function<bool(const Worker&)>& matches) {
  const auto found = std::find_if(workers_.begin(), workers_.end(), matches);
  return found == workers_.end() ? nullptr : &*found;
}

Worker* WorkerRegistry::FindByIdentity(const std::string& identity) {
  if (identity.empty()) return nullptr;
  return Find([&](const Worker& w) { return w.session.hello.identity() == identity; });
}

Worker* WorkerRegistry::FindPosition(const std::string& identity, bool for_evaluation) {
  if (Worker* own = FindByIdentity(identity)) return own;
  if (Worker* free = Find([](const Worker& w) { return !w.connected() && !w.awaited(); }))
    return free;
  if (workers_.size() < positions_) return &AddPosition();
  // Of those that are kept for others, the one that would be given up first.
  Worker* kept = nullptr;
  for (Worker& worker : workers_) {
    if (worker.connected() || worker.evaluates() != for_evaluation) continue;
    if (kept == nullptr || worker.session.return_deadline < kept->session.return_deadline) {
      kept = &worker;
    }
  }
  return kept;
}

Worker& WorkerRegistry::AddPosition() {
  return workers_.emplace_back(Worker{.index = static_cast<int>(workers_.size()),
                                      .session = {.phase = Session::Phase::kExpected}});
}

Status WorkerRegistry::Vacate(Worker& worker, const std::string& identity) {
  const int used = worker.session.phase == Session::Phase::kExpected ? 0 : 1;
  int incarnation = std::max(worker.incarnation + used, incarnation_floor_);
  // A position that was kept for a worker has had its seeds set aside already.
  if (incarnation != worker.incarnation || worker.session.hello.identity().empty()) {
    for (const CollectorIds* table : tables_) {
      incarnation = std::max(incarnation, table->NextIncarnation(worker.index));
    }
  }
  FOREBAY_TRY(Within(label_, id_allocator_.Claim(IdAllocator::kIncarnation, incarnation + 1)));
  // A replacement can arrive before the news that its predecessor died.
  if (worker.connected()) Fail(worker, "another process took its place");
  if (worker.session.report_deadline) WarnOfDeath(worker, "its connection was lost");
  if (used == 0 && worker.awaited() && worker.session.hello.identity() != identity) {
    Warn(worker, "lost its place to another before it had connected (num_workers)");
  }
  worker.restarts += used;
  worker.incarnation = incarnation;
  for (CollectorIds* table : tables_) table->UseIncarnation(worker.index, incarnation);
  return OkStatus();
}

StatusOr<Worker*> WorkerRegistry::TakePosition(const std::string& identity, bool for_evaluation) {
  Worker* const worker = FindPosition(identity, for_evaluation);
  if (worker == nullptr) {
    return Error(StatusCode::kFailedPrecondition, "{} already has its {} workers (num_workers)",
                 label_, positions_);
  }
  FOREBAY_TRY(Vacate(*worker, identity));
  return worker;
}

StatusOr<Worker*> WorkerRegistry::Join(const v1::Hello& hello, WorkerLink& link) {
  FOREBAY_TRY(Within(label_, CheckHello(hello)));
  if (const Worker* own = FindByIdentity(hello.identity());
      own && Overtaken(hello, own->session.hello)) {
    return Error(StatusCode::kFailedPrecondition, "{}: a later Hello of this worker's came first",
                 label_);
  }
  if (hello.has_rejoin()) return Rejoin(hello, link);
  FOREBAY_ASSIGN(Worker* const worker, TakePosition(hello.identity(), hello.for_evaluation()));
  worker->session = {.hello = hello, .link = &link, .name = UniqueToken()};
  return worker;
}

// Its envs were made and seeded for its index, so no other will do.
StatusOr<Worker*> WorkerRegistry::Rejoin(const v1::Hello& hello, WorkerLink& link) {
  const auto index = static_cast<size_t>(hello.rejoin().index());
  Worker* const own = FindByIdentity(hello.identity());
  // For good: if it were restarted, each would keep taking the place of the other.
  if (own != nullptr && own->connected() && !SameProcess(hello, own->session.hello)) {
    return Error(StatusCode::kFailedPrecondition,
                 "{}: this worker was replaced while it was cut off", label_);
  }
  const auto taken = [&](const Worker& w) {
    return w.connected() && (&w == own) != (&w == &workers_[index]);
  };
  // A daemon that has gone back to a checkpoint may not know the position. Positions are for good,
  // so a worker that is too far beyond those it knows makes way for a new process.
  const size_t limit = std::min(positions_, workers_.size() + kMaxAtOnce);
  while (index < limit && workers_.size() <= index) AddPosition();
  if (index >= limit || Find(taken) != nullptr) {
    return Error(kWorkerError, "{}: position {} is no longer this worker's", label_,
                 hello.rejoin().index());
  }
  Worker& worker = workers_[index];
  if (own != nullptr && own != &worker) {
    own->session = {.phase = Session::Phase::kLeft};
  }
  Session& session = worker.session;
  const bool goes_on = !session.name.empty() && session.name == hello.rejoin().session();
  // The old connection can outlast its worker's knowing that it is lost.
  if (worker.connected()) {
    End(worker, Session::Phase::kDead, absl::UnavailableError("the worker has connected again"));
  }
  session.report_deadline.reset();
  if (!goes_on) FOREBAY_TRY(Vacate(worker, hello.identity()));
  Session next = {.hello = hello, .link = &link, .name = UniqueToken()};
  if (goes_on) {
    next.name = hello.rejoin().session();
    next.layout = session.layout;
    next.ready_since = session.ready_since;
    next.images = std::move(session.images);
    next.steps_received = session.steps_received;
    next.steps_allowed = session.steps_allowed;
  }
  session = std::move(next);
  LogInfo(
      fmt::format("{}: worker {} is back{}", label_, index, goes_on ? "" : ", with new episodes"));
  return &worker;
}

Status WorkerRegistry::Expect(const std::vector<std::string>& identities, bool for_evaluation) {
  // One that is announced again, by a delayed request or for its replacement, needs no more room.
  const absl::flat_hash_set<std::string_view> announced(identities.begin(), identities.end());
  const size_t present = std::count_if(workers_.begin(), workers_.end(), [&](const Worker& w) {
    // A worker may replace one that has yet to connect, but only one of its own kind.
    const bool holds = w.connected() || (w.awaited() && w.evaluates() != for_evaluation);
    return holds && !announced.contains(w.session.hello.identity());
  });
  if (present + identities.size() > positions_) {
    return Error(StatusCode::kFailedPrecondition,
                 "{} takes {} workers (num_workers) and has {}, so there is no room for {} more",
                 label_, positions_, present, identities.size());
  }
  if (identities.size() > kMaxAtOnce) {
    return Invalid("{}: {} workers are announced at once; the most is {}", label_,
                   identities.size(), kMaxAtOnce);
  }
  for (const std::string& identity : identities) FOREBAY_TRY(CheckName("worker", identity));
  for (const std::string& identity : identities) {
    if (const Worker* own = FindByIdentity(identity); own != nullptr && own->connected()) continue;
    FOREBAY_ASSIGN(Worker* const worker, TakePosition(identity, for_evaluation));
    worker->session = {.phase = Session::Phase::kExpected,
                       .return_deadline = clock_.now() + start_timeout_};
    worker->session.hello.set_identity(identity);
    worker->session.hello.set_for_evaluation(for_evaluation);
  }
  changed_.Notify();
  return OkStatus();
}

}  // namespace forebay::server
