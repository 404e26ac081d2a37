#include "client/local_daemon.h"
#include "python/bindings/connection.h"
#include "python/bindings/handles.h"

namespace forebay::python {
namespace {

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
    if (!episode.returns().empty())
      fields["returns"] = std::vector(episode.returns().begin(), episode.returns().end());
    dicts.append(fields);
  }
  return dicts;
}

nb::dict TransportOf(const Bound<Client>& self) {
  Unwrap(CheckNotForked());
  const TransportStatus status = self.handle.transport();
  nb::dict batches;
  for (const Transport transport : kTransports)
    batches[NameOf(transport)] = status.Batches(transport);
  nb::dict fields;
  fields["transport"] = NameOf(status.transport);
  fields["reason"] = status.reason;
  fields["batches"] = batches;
  fields["copied"] = status.copied;
  return fields;
}

// `transport` is a TransportChoice's number.
Bound<Client> Connect(const std::string& address, double timeout, int transport,
                      nb::handle connection) {
  const ConnectionOptions options = ConnectionOf(connection);
  const auto warnings = std::make_shared<WarningBox>();
  const auto connect = [&](const Wait& wait) {
    return Client::Connect(
        address, {timeout, wait.interrupted, [warnings](const auto& w) { warnings->Add(w); },
                  static_cast<TransportChoice>(transport), options});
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
  return {ForkSafe(Waiting(std::nullopt, [&](const Wait& wait) {
    return LocalDaemon::Start(program, flags, options, wait.interrupted);
  }))};
}

void BindConnection(nb::module_& module) {
  nb::class_<DaemonHandle>(module, "Daemon")
      .def_static("start", StartDaemon)
      .def_prop_ro("address", [](const DaemonHandle& self) { return self.daemon->address(); })
      .def_prop_ro("pid", [](const DaemonHandle& self) { return self.daemon->process().pid(); })
      .def_prop_ro("worker_token_file",
                   [](const DaemonHandle& self) {
                     const v1::ServerOptions& options = self.daemon->options();
                     return options.has_worker_token_file()
                                ? std::optional<std::string>(options.worker_token_file())
                                : std::nullopt;
                   })
      .def("connection",
           [](const DaemonHandle& self) { return FieldsOf(Unwrap(self.daemon->Connection())); })
      .def("close", [](const DaemonHandle& self) {
        if (!CheckNotForked().ok()) return;
        Waiting(std::nullopt, [&](const Wait& wait) { return self.daemon->Close(wait); });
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
      .def("checkpoint",
           [](const Self& self, Timeout timeout) {
             return ToDict(WithTimeout<Client>(&Client::Checkpoint)(self, timeout));
           })
      .def("drain_writes",
           [](const Self& self) {
             Waiting(std::nullopt, [&](const Wait& wait) { return self.handle.DrainWrites(wait); });
           })
      .def("transport_status", TransportOf)
      .def("release_shared_memory",
           [](const Self& self) {
             const WithoutGil released;
             self.handle.ReleaseSharedMemory();
           })
      .def("deliver_warnings", [](const Self& self) {
        if (CheckNotForked().ok()) self.warnings->Deliver();
      });
}

std::optional<std::tuple<int64_t, Batch, Params>> WeightsOf(const Bound<Collector>& self,
                                                            std::optional<int64_t> newer_than,
                                                            Timeout timeout) {
  const std::optional<PublishedWeights> weights = WithTimeout<Collector, std::optional<int64_t>>(
      &Collector::Weights)(self, newer_than, timeout);
  if (!weights) return std::nullopt;
  return std::tuple(weights->version, weights->tensors, weights->params);
}

void BindCollector(nb::module_& module) {
  nb::class_<Bound<RankBatches>>(module, "RankBatches")
      .def("next", WithTimeout<RankBatches>(&RankBatches::Next))
      .def("close", [](const Bound<RankBatches>& self) {
        const WithoutGil released;
        self.handle.Close();
      });

  using Self = Bound<Collector>;
  nb::class_<Self>(module, "Collector")
      .def_prop_ro("name", [](const Self& self) { return self.handle.name(); })
      .def("status", StatusOf<Collector>)
      .def("configure", Configure<Collector, CollectorOptions>)
      .def("frames", WithTimeout<Collector>(&Collector::Frames))
      .def("next",
           [](const Self& self, const std::optional<std::string>& device, bool non_blocking,
              Timeout timeout) {
             return self.Ask(timeout, [&](const Wait& wait) {
               return self.handle.Next({device, wait, non_blocking});
             });
           })
      .def("batches",
           [](const Self& self, const RankTuple& rank, const std::optional<std::string>& device,
              Timeout timeout) {
             return self.Share(self.Ask(timeout, [&](const Wait& wait) {
               return self.handle.Batches(RankOf(rank), device, wait);
             }));
           })
      .def("weights", WeightsOf)
      .def("publish", WithTimeout<Collector, Batch, Params>(&Collector::Publish))
      .def("publish_params", WithTimeout<Collector, Params>(&Collector::PublishParams))
      .def("episodes",
           [](const Self& self, Timeout timeout) {
             return ToDicts(WithTimeout<Collector>(&Collector::Episodes)(self, timeout));
           })
      .def("evaluate",
           [](const Self& self, int64_t episodes, std::optional<bool> explore, Timeout timeout) {
             return ToDicts(self.Ask(timeout, [&](const Wait& wait) {
               return self.handle.Evaluate(episodes, wait, explore);
             }));
           });
}

}  // namespace

void BindClient(nb::module_& module) {
  BindConnection(module);
  BindCollector(module);
}

}  // namespace forebay::python
