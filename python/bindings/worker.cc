#include "worker/worker.h"

#include <sys/prctl.h>

#include <csignal>

#include "core/net/address.h"
#include "core/net/channel.h"
#include "core/util/log.h"
#include "core/util/text.h"
#include "python/bindings/adapters.h"
#include "python/bindings/calling.h"
#include "python/bindings/connection.h"
#include "worker/enrolment.h"
#include "worker/envs/registry.h"
#include "worker/policies/mlp.h"

namespace forebay::python {
namespace {

template <typename Value>
Value Choose(const char* what, const std::string& name,
             const std::map<std::string, Value>& choices) {
  if (choices.contains(name)) return choices.at(name);
  std::vector<std::string> names;
  names.reserve(choices.size());
  for (const auto& choice : choices) names.push_back(choice.first);
  Raise(Invalid("{} is {}; it must be one of {}", what, Quote(name), QuoteAll(names)));
}

MlpOptions MakeMlpOptions(const std::optional<std::string>& head, const std::string& activation,
                          const std::vector<int64_t>& hidden) {
  MlpOptions options = {std::nullopt, Choose("activation", activation, kActivations), hidden};
  if (head) options.head = Choose("head", *head, kHeads);
  return options;
}

// One worker process's loop. `host` is a WorkerHost: see _core.pyi.
class PythonWorker {
 public:
  PythonWorker(const nb::object& host, const std::string& server, const std::string& collector,
               std::optional<int> num_envs, uint64_t seed, double connect_timeout,
               const std::string& identity, bool will_restart, bool replaced_if_lost,
               nb::handle connection, bool for_evaluation)
      : host_(host),
        make_env_(host.attr("make_env")),
        make_policy_(host.attr("make_policy")),
        worker_({.server = server,
                 .collector = collector,
                 .env = [this](const EnvContext& context) { return MakeEnv(context); },
                 .policy = ChoosePolicy(),
                 .num_envs = num_envs,
                 .seed = seed,
                 .connect_timeout = connect_timeout,
                 .identity = identity,
                 .will_restart = will_restart,
                 .replaced_if_lost = replaced_if_lost,
                 .on_stuck = ExitWithoutEnv,
                 .connection = Unwrap(ForWorker(ConnectionOf(connection))),
                 .for_evaluation = for_evaluation}) {}

  // Returns the process's exit code.
  int Run(bool log_failure) {
    const WithoutGil released;
    const Status status = worker_.Run();
    if (!status.ok() && (log_failure || status.code() != kWorkerError))
      LogWarning(MessageOf(status));
    return ExitCodeFor(status);
  }

  void Leave() { worker_.Leave(); }

 private:
  StatusOr<std::unique_ptr<Env>> MakeEnv(const EnvContext& context) {
    std::optional<std::tuple<std::string, std::string>> native;
    FOREBAY_TRY(InPython(
        [&] { native = nb::cast<decltype(native)>(host_.attr("begin")(EnvContext(context))); }));
    if (!native) return PythonEnvFactory(make_env_)(context);
    FOREBAY_ASSIGN(const EnvFactory make, std::apply(FindEnv, *native));
    return make(context);
  }

  PolicyFactory ChoosePolicy() {
    const nb::object mlp = host_.attr("mlp");
    if (!mlp.is_none()) return MlpPolicyFactory(nb::cast<MlpOptions>(mlp));
    return nb::cast<bool>(host_.attr("has_python_policy")) ? PythonPolicyFactory(make_policy_)
                                                           : nullptr;
  }

  const nb::object host_, make_env_, make_policy_;
  Worker worker_;
};

// A forked child has a copy of this, and must leave the parent's workers alone.
struct SupervisorHandle {
  std::shared_ptr<Supervisor> supervisor;
};

SupervisorHandle Supervise(const std::vector<std::string>& command, int processes, int max_restarts,
                           const std::string& server, const std::string& collector, double timeout,
                           nb::handle given, const std::optional<std::string>& name,
                           bool for_evaluation) {
  const ConnectionOptions connection = Unwrap(ForWorker(ConnectionOf(given)));
  SupervisorOptions options = {.command = command,
                               .processes = processes,
                               .max_restarts = max_restarts,
                               .name = name.value_or(UniqueToken())};
  Waiting(timeout, [&](const Wait& wait) {
    return Enrol(server, collector, wait, options, connection, for_evaluation);
  });
  const WithoutGil released;
  return {MakeForkSafe<Supervisor>(std::move(options))};
}

// The positions of supervisors that a cluster's scheduler will start, with one process each.
struct Enrolment {
  std::vector<std::string> identities;
  std::shared_ptr<ExitListener> on_exit;
};

Enrolment EnrolSupervisors(const std::vector<std::string>& names, const std::string& server,
                           const std::string& collector, double timeout, nb::handle given,
                           bool for_evaluation) {
  const ConnectionOptions connection = Unwrap(ForWorker(ConnectionOf(given)));
  std::vector<std::string> identities;
  identities.reserve(names.size());
  for (const std::string& name : names)
    identities.push_back(SupervisorOptions{.name = name}.IdentityOf(0));
  ExitListener on_exit = Waiting(timeout, [&](const Wait& wait) {
    return Enrol(server, collector, wait, identities, connection, for_evaluation);
  });
  return {std::move(identities), MakeForkSafe<ExitListener>(std::move(on_exit))};
}

}  // namespace

void BindWorker(nb::module_& module) {
  nb::class_<MlpOptions>(module, "MlpOptions").def_static("parse", MakeMlpOptions);

  nb::class_<EnvContext>(module, "EnvContext")
      .def_static(
          "of",
          [](uint64_t root_seed, int worker_index, int incarnation) {
            return EnvContextOf(
                {.root_seed = root_seed, .worker_index = worker_index, .incarnation = incarnation});
          })
      .def_ro("worker_index", &EnvContext::worker_index)
      .def_ro("envs", &EnvContext::envs)
      .def_prop_ro("seed", [](const EnvContext& self) { return NarrowSeed(self.seed); })
      .def("seed_of",
           [](const EnvContext& self, int64_t env) { return NarrowSeed(self.SeedOf(env)); });

  module.def("end_with_parent", [] { prctl(PR_SET_PDEATHSIG, SIGKILL); });
  module.def("check_native_env", [](const std::string& name, const std::string& config) {
    Released([&] { return FindEnv(name, config).status(); });
  });

  nb::class_<PythonWorker>(module, "Worker")
      .def(nb::init<const nb::object&, const std::string&, const std::string&, std::optional<int>,
                    uint64_t, double, const std::string&, bool, bool, nb::handle, bool>())
      .def("run", &PythonWorker::Run)
      .def("leave", &PythonWorker::Leave);

  module.def("is_loopback", [](const std::string& address) { return IsLoopback(address); });
  module.def("worker_token", [](const std::string& server, nb::handle connection) {
    return Unwrap(TokenFor(server, Unwrap(ForWorker(ConnectionOf(connection)))));
  });

  nb::class_<Enrolment>(module, "Enrolment")
      .def_static("start", EnrolSupervisors)
      .def_ro("identities", &Enrolment::identities)
      .def("report_end", [](const Enrolment& self, const std::string& identity,
                            const std::optional<std::string>& cause) {
        const WithoutGil released;
        (*self.on_exit)({.identity = identity,
                         .cause = cause.value_or("its task was cancelled"),
                         .on_purpose = !cause});
      });

  nb::class_<SupervisorHandle>(module, "Supervisor")
      .def_static("start", Supervise)
      .def("pids",
           [](const SupervisorHandle& self) {
             Unwrap(CheckNotForked());
             return self.supervisor->pids();
           })
      .def("wait",
           [](const SupervisorHandle& self, std::optional<double> timeout) {
             Unwrap(CheckNotForked());
             Waiting(timeout, [&](const Wait& wait) { return self.supervisor->Wait(wait); });
           })
      .def("close", [](const SupervisorHandle& self) {
        const WithoutGil released;
        if (CheckNotForked().ok()) self.supervisor->Close();
      });
}

}  // namespace forebay::python
