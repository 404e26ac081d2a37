#include "server/runtime/domain.h"

#include <algorithm>
#include <utility>

#include "server/runtime/copy_engine.h"

namespace forebay::server {
namespace {

class SerialDomain final : public Domain {
 public:
  explicit SerialDomain(Scheduler& scheduler)
      : scheduler_(scheduler), run_later_(scheduler, [this] {
          for (const Job& job : std::exchange(later_, {})) job();
        }) {}

  void Post(Job job) override { job(); }
  void Wake(Job job) override { AfterJob(std::move(job)); }
  bool Enter(Time /*deadline*/) override { return true; }
  void Leave() override {}
  Scheduler& scheduler() override { return scheduler_; }
  void AfterJob(Job job) override {
    later_.push_back(std::move(job));
    run_later_.RunSoon();
  }
  void Defer(Job work, Length /*length*/) override { work(); }
  void Absorb(Domain& /*other*/) override {}
  Domain& Root() override { return *this; }

 private:
  Scheduler& scheduler_;
  std::vector<Job> later_;
  Task run_later_;
};

class SerialRuntime final : public Runtime {
 public:
  explicit SerialRuntime(Scheduler& scheduler)
      : domain_(std::make_shared<SerialDomain>(scheduler)) {}

  DomainPtr MakeDomain() override { return domain_; }
  CopyEngine& copy_engine() override { return copy_engine_; }
  void RunInBackground(Domain::Job work) override { work(); }

 private:
  const DomainPtr domain_;
  CopyEngine copy_engine_{nullptr, 0};
};

}  // namespace

void Domain::Run(absl::FunctionRef<void()> work) {
  Enter(kNever);
  work();
  Leave();
}

DomainLock::DomainLock(const std::vector<DomainPtr>& domains) {
  roots_.reserve(domains.size());
  for (const DomainPtr& domain : domains) roots_.push_back(domain->Root().shared_from_this());
  std::sort(roots_.begin(), roots_.end());
  roots_.erase(std::unique(roots_.begin(), roots_.end()), roots_.end());
  // The patience grows, so that domains which are always busy are all entered in the end.
  for (Duration patience = std::chrono::milliseconds(2);; patience *= 2) {
    size_t entered = 0;
    while (entered < roots_.size() &&
           roots_[entered]->Enter(entered == 0 ? kNever : Clock::now() + patience)) {
      ++entered;
    }
    if (entered == roots_.size()) return;
    for (size_t i = 0; i < entered; ++i) roots_[i]->Leave();
    std::swap(roots_[0], roots_[entered]);
  }
}

DomainLock::~DomainLock() {
  for (const DomainPtr& root : roots_) root->Leave();
}

void DomainLock::Merge() {
  for (size_t i = 1; i < roots_.size(); ++i) roots_[0]->Absorb(*roots_[i]);
}

std::unique_ptr<Runtime> MakeSerialRuntime(Scheduler& scheduler) {
  return std::make_unique<SerialRuntime>(scheduler);
}

}  // namespace forebay::server
