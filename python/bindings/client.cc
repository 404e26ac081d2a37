#include "client/client.h"

#include <nanobind/stl/shared_ptr.h>

#include <algorithm>
#include <deque>

#include "client/local_daemon.h"
#include "core/text.h"
#include "python/bindings/calling.h"
#include "python/bindings/messages.h"

namespace forebay::python {
namespace {

using Timeout = std::optional<double>;

// Warnings arrive on C++ threads, which must not touch Python. They wait here for a call of the
// trainer's, and so are issued in its thread and under its filters. Thread-safe.
class WarningBox {
 public:
  void Add(const v1::Warning& warning) {
    std::string seen = warning.SerializeAsString();
    MutexLock lock(mutex_);
    // Each handle on a collector hears of it.
    if (std::find(recent_.begin(), recent_.end(), seen) != recent_.end()) return;
    recent_.push_back(std::move(seen));
    unread_.push_back(warning.message());
    for (std::deque<std::string>* kept : {&recent_, &unread_}) {
      if (kept->size() > kMaxKept) kept->pop_front();
    }
  }

  // With the GIL. A filter may turn a warning into an exception, which would lose the result of a
  // call; then it is kept for the next.
  void Deliver(bool with_result = false) {
    while (const std::optional<std::string> message = Take()) {
      try {
        nb::module_::import_("forebay.errors").attr("_warn_of_worker")(Printable(*message, "\n"));
      } catch (const nb::python_error& error) {
        if (!with_result || !error.matches(PyExc_Warning)) throw;
        MutexLock lock(mutex_);
        unread_.push_front(*message);
        return;
      }
    }
  }

 private:
  static constexpr size_t kMaxKept = 256;

  std::optional<std::string> Take() {
    MutexLock lock(mutex_);
    if (unread_.empty()) return std::nullopt;
    std::string message = std::move(unread_.front());
    unread_.pop_front();
    return message;
  }

  Mutex mutex_;
  std::deque<std::string> recent_ ABSL_GUARDED_BY(mutex_);
  std::deque<std::string> unread_ ABSL_GUARDED_BY(mutex_);
};

// One of the client library's handles, with the warnings of its connection.
template <typename Handle>
struct Bound {
  template <typename Call>
  auto Ask(Timeout timeout, Call call) const {
    Unwrap(CheckNotForked());
    if constexpr (std::is_same_v<std::invoke_result_t<Call, Wait>, Status>) {
      Waiting(timeout, call, [this] { warnings->Deliver(); });
    } else {
      auto result = Waiting(timeout, call, [this] { warnings->Deliver(); });
      warnings->Deliver(/*with_result=*/true);
      return result;
    }
  }

  template <typename Other>
  Bound<Other> Share(Other other) const {
    return {std::move(other), warnings};
  }

  Handle handle;
  std::shared_ptr<WarningBox> warnings;
};

// For a method that takes its arguments and then a Wait.
template <typename Handle, typename... Arguments, typename Method>
auto WithTimeout(Method method) {
  return [method](const Bound<Handle>& self, const Arguments&... arguments, Timeout timeout) {
    return self.Ask(timeout,
                    [&](const Wait& wait) { return (self.handle.*method)(arguments..., wait); });
  };
}

template <typename Handle>
nb::dict StatusOf(const Bound<Handle>& self, Timeout timeout) {
  return ToDict(WithTimeout<Handle>(&Handle::GetStatus)(self, timeout));
}

template <typename Options>
Options OptionsOf(const std::string& owner, const nb::dict& given) {
  Options options;
  Unwrap(Within(owner, FillOptions(given, options)));
  return options;
}

nb::list ToDicts(const std::vector<Episode>& episodes) {
  nb::list dicts;
  for (const Episode& episode : episodes) {
    nb::dict fields;
    fields["return"] = episode.episode_return();
    fields["length"] = episode.length();
    fields["traj_id"] = episode.traj_id();
    fields["worker"] = episode.worker();
    fields["policy_version"] = episode.policy_version();
    if (episode.has_env_return()) fields["env_return"] = episode.env_return();
    dicts.append(fields);
  }
  return dicts;
}

Bound<Client> Connect(const std::string& address, double timeout) {
  const auto warnings = std::make_shared<WarningBox>();
  const auto connect = [&](const Wait& wait) {
    return Client::Connect(
        address, {timeout, wait.interrupted, [warnings](const auto& w) { warnings->Add(w); }});
  };
  return {Waiting(timeout, connect), warnings};
}

// A forked child has a copy of this, and must leave the parent's daemon alone.
struct DaemonHandle {
  std::shared_ptr<LocalDaemon> daemon;
};

DaemonHandle StartDaemon(const std::string& program, const std::vector<std::string>& flags,
                         const nb::dict& given) {
  Unwrap(CheckNotForked());
  const auto options = OptionsOf<v1::ServerOptions>("serve", given);
  return {ForkSafe(Released([&] { return LocalDaemon::Start(program, flags, options); }))};
}

void BindConnection(nb::module_& module) {
  nb::class_<DaemonHandle>(module, "Daemon")
      .def_static("start", StartDaemon)
      .def_prop_ro("address", [](const DaemonHandle& self) { return self.daemon->address(); })
      .def_prop_ro("pid", [](const DaemonHandle& self) { return self.daemon->process().pid(); })
      .def("stop", [](const DaemonHandle& self) {
        const WithoutGil released;
        if (CheckNotForked().ok()) self.daemon->Stop();
      });

  using Self = Bound<Client>;
  using Name = std::string;
  nb::class_<Self>(module, "Client")
      .def_static("connect", Connect)
      .def_prop_ro("address", [](const Self& self) { return self.handle.address(); })
      .def_prop_ro("metrics_url", [](const Self& self) { return self.handle.metrics_url(); })
      .def("create_table",
           [](const Self& self, const Name& name, const nb::dict& options, Timeout timeout) {
             return self.Share(WithTimeout<Client, Name, TableOptions>(&Client::CreateTable)(
                 self, name, OptionsOf<TableOptions>("table " + Quote(name), options), timeout));
           })
      .def(
          "create_collector",
          [](const Self& self, const Name& name, const nb::dict& options, Timeout timeout) {
            return self.Share(WithTimeout<Client, Name, CollectorOptions>(&Client::CreateCollector)(
                self, name, OptionsOf<CollectorOptions>("collector " + Quote(name), options),
                timeout));
          })
      .def("table",
           [](const Self& self, const Name& name, Timeout timeout) {
             return self.Share(WithTimeout<Client, Name>(&Client::GetTable)(self, name, timeout));
           })
      .def("collector",
           [](const Self& self, const Name& name, Timeout timeout) {
             return self.Share(
                 WithTimeout<Client, Name>(&Client::GetCollector)(self, name, timeout));
           })
      .def("delete_table", WithTimeout<Client, Name>(&Client::DeleteTable))
      .def("delete_collector", WithTimeout<Client, Name>(&Client::DeleteCollector))
      .def("status", StatusOf<Client>)
      .def("deliver_warnings", [](const Self& self) {
        if (CheckNotForked().ok()) self.warnings->Deliver();
      });
}

void BindTable(nb::module_& module) {
  using Samples = Bound<SampleStream>;
  nb::class_<Samples>(module, "SampleStream")
      .def("next",
           [](Samples& self, Timeout timeout) {
             return self.Ask(timeout, [&](const Wait& wait) { return self.handle.Next(wait); });
           })
      .def("close", [](Samples& self) {
        const WithoutGil released;
        self.handle.Close();
      });

  using Self = Bound<Table>;
  using DeviceName = std::optional<std::string>;
  using Rate = std::optional<double>;
  nb::class_<Self>(module, "Table")
      .def_prop_ro("name", [](const Self& self) { return self.handle.name(); })
      .def("status", StatusOf<Table>)
      .def("size", WithTimeout<Table>(&Table::Size))
      .def("add", WithTimeout<Table, Batch>(&Table::Add))
      .def("extend",
           [](const Self& self, const Batch& batch, Timeout timeout) {
             const auto keys = WithTimeout<Table, Batch>(&Table::Extend)(self, batch, timeout);
             return nb::bytearray(keys.data(), keys.size() * sizeof(int64_t));
           })
      .def("sample",
           [](const Self& self, int64_t size, const DeviceName& device, Timeout timeout) {
             return self.Ask(timeout, [&](const Wait& wait) {
               return self.handle.Sample(size, {device, wait});
             });
           })
      .def("samples",
           [](const Self& self, int64_t size, const DeviceName& device,
              std::optional<int64_t> prefetch) {
             return self.Share(Released([&] {
               return self.handle.Samples(size, {device, prefetch});
             }));
           })
      .def("set_rate_limit", WithTimeout<Table, Rate, Rate>(&Table::SetRateLimit));
}

void BindCollector(nb::module_& module) {
  using Self = Bound<Collector>;
  nb::class_<Self>(module, "Collector")
      .def_prop_ro("name", [](const Self& self) { return self.handle.name(); })
      .def("status", StatusOf<Collector>)
      .def("frames", WithTimeout<Collector>(&Collector::Frames))
      .def("next",
           [](const Self& self, const std::optional<std::string>& device, Timeout timeout) {
             return self.Ask(timeout, [&](const Wait& wait) {
               return self.handle.Next({device, wait});
             });
           })
      .def("publish", WithTimeout<Collector, Batch, Params>(&Collector::Publish))
      .def("publish_params", WithTimeout<Collector, Params>(&Collector::PublishParams))
      .def("episodes",
           [](const Self& self, Timeout timeout) {
             return ToDicts(WithTimeout<Collector>(&Collector::Episodes)(self, timeout));
           })
      .def("evaluate", [](const Self& self, int64_t episodes, Timeout timeout) {
        return ToDicts(
            WithTimeout<Collector, int64_t>(&Collector::Evaluate)(self, episodes, timeout));
      });
}

}  // namespace

void BindClient(nb::module_& module) {
  BindConnection(module);
  BindTable(module);
  BindCollector(module);
}

}  // namespace forebay::python
