#include "python/bindings/adapters.h"

#include <algorithm>

#include "core/data/columns.h"
#include "core/util/log.h"

namespace forebay::python {
namespace {

// The columns of a batch that Python can see, in the order that the worker lists them.
class SharedColumns {
 public:
  SharedColumns(nb::handle batch, const std::vector<std::string>& names)
      : batch_(nb::cast<Batch>(batch)) {
    for (const std::string& name : names) order_.push_back(batch_.schema().Find(name).value());
  }

  int64_t envs() const { return batch_.rows(); }
  size_t size() const { return order_.size(); }
  const Column& column(size_t i) const { return batch_.schema()[order_[i]]; }

  void CopyFrom(Arrays arrays) const {
    for (size_t i = 0; i < order_.size(); ++i) {
      std::copy_n(arrays[i], envs() * column(i).bytes(), batch_.data(order_[i]));
    }
  }

  void CopyTo(Arrays arrays, int64_t first_env, int64_t count) const {
    for (size_t i = 0; i < order_.size(); ++i) {
      const int64_t bytes = column(i).bytes();
      std::copy_n(batch_.data(order_[i]) + first_env * bytes, count * bytes,
                  arrays[i] + first_env * bytes);
    }
  }
  void CopyTo(Arrays arrays) const { CopyTo(arrays, 0, envs()); }

 private:
  Batch batch_;
  std::vector<size_t> order_;
};

// From one of the adapter's Buffers.
SharedColumns Share(nb::handle adapter, const char* attribute) {
  const nb::object buffers = adapter.attr(attribute);
  return {nb::object(buffers.attr("batch")),
          nb::cast<std::vector<std::string>>(buffers.attr("names"))};
}

// A Python object that may be let go of without the GIL.
class Held {
 public:
  explicit Held(nb::object object) : object_(std::move(object)) {}
  ~Held() {
    const nb::gil_scoped_acquire gil;
    object_.reset();
  }
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;

  const nb::object* operator->() const { return &object_; }

  // Of Buffers that may be None.
  std::optional<Batch> BatchOf(const char* attribute) const {
    const nb::gil_scoped_acquire gil;
    const nb::object buffers = object_.attr(attribute);
    if (buffers.is_none()) return std::nullopt;
    return nb::cast<Batch>(buffers.attr("batch"));
  }

 private:
  nb::object object_;
};

nb::list Marked(const bool* flags, int64_t count) {
  nb::list marked;
  for (int64_t i = 0; i < count; ++i) {
    if (flags[i]) marked.append(i);
  }
  return marked;
}

class PythonEnv final : public Env {
 public:
  explicit PythonEnv(const nb::object& adapter)
      : adapter_(adapter),
        observations_(Share(adapter, "observations")),
        actions_(Share(adapter, "actions")),
        outcome_(Share(adapter, "outcome")) {
    for (size_t i = 0; i < observations_.size(); ++i) {
      spec_.observations.push_back(observations_.column(i));
    }
    using Bounds = std::vector<std::tuple<std::vector<double>, std::vector<double>>>;
    for (auto& [low, high] : nb::cast<Bounds>(adapter.attr("action_bounds"))) {
      spec_.actions.push_back(
          {actions_.column(spec_.actions.size()), std::move(low), std::move(high)});
    }
    if (nb::cast<bool>(adapter.attr("is_vector"))) spec_.envs = static_cast<int>(outcome_.envs());
    spec_.resets_on_next_step = nb::cast<bool>(adapter.attr("resets_on_next_step"));
    spec_.lacks_final_observations = nb::cast<bool>(adapter.attr("lacks_final_observations"));
    spec_.learns_reward = nb::cast<bool>(adapter.attr("learns_reward"));
    spec_.writes_frames = nb::cast<bool>(adapter.attr("writes_frames"));
    // torch may have a GPU that Forebay has not.
    const StatusOr<Device> gpu = Device::Parse(nb::cast<std::string>(adapter.attr("gpu")));
    if (gpu.ok() && gpu->is_cuda()) spec_.gpu = *gpu;
    mask_required_ = nb::cast<bool>(adapter.attr("mask_is_required"));
  }

  ~PythonEnv() override {
    const Status closed = InPython([this] { adapter_->attr("close")(); });
    if (!closed.ok()) LogWarning("the env failed to close: " + MessageOf(closed));
  }
  PythonEnv(const PythonEnv&) = delete;
  PythonEnv& operator=(const PythonEnv&) = delete;

  const EnvSpec& spec() const override { return spec_; }

  void AbandonEpisodes() override { abandoned_ = true; }

  Status Reset(const bool* which, Arrays observations) override {
    FOREBAY_TRY(InPython([&] {
      adapter_->attr("reset")(Marked(which, outcome_.envs()), std::exchange(abandoned_, false));
    }));
    for (int64_t env = 0; env < outcome_.envs() && !spec_.writes_frames; ++env) {
      if (which[env]) observations_.CopyTo(observations, env, 1);
    }
    return OkStatus();
  }

  Status Step(Arrays actions, const StepResult& result) override {
    if (!spec_.writes_frames) actions_.CopyFrom(actions);
    FOREBAY_TRY(InPython([this] { scores_ = nb::cast<Scores>(adapter_->attr("step")()); }));
    if (spec_.writes_frames) return OkStatus();
    observations_.CopyTo(result.observations);
    outcome_.CopyTo(std::array{reinterpret_cast<std::byte*>(result.rewards),
                               reinterpret_cast<std::byte*>(result.terminated),
                               reinterpret_cast<std::byte*>(result.truncated)});
    return OkStatus();
  }

  std::optional<Batch> Infos() const override { return adapter_.BatchOf("infos"); }

  std::optional<Batch> Rewards() const override {
    return spec_.learns_reward ? adapter_.BatchOf("rewards") : Batch();
  }

  Status SetParams(const std::map<std::string, double>& params) override {
    return InPython([&] { adapter_->attr("set_params")(params); });
  }

  Status Attach(const StepFrames& frames) override {
    return InPython(
        [&] { adapter_->attr("attach")(Batch(frames.on_host), std::optional(frames.on_gpu)); });
  }

  Status Download() override {
    return InPython([this] { adapter_->attr("download")(); });
  }

  StatusOr<std::optional<InfoMask>> Mask() override {
    std::optional<InfoMask> mask;
    FOREBAY_TRY(InPython([&] {
      const nb::object buffers = adapter_->attr("action_mask")();
      if (!buffers.is_none()) mask = {nb::cast<Batch>(buffers.attr("batch")), mask_required_};
    }));
    return mask;
  }

  std::optional<double> Score(int64_t env) const override {
    const auto found = scores_.find(env);
    return found == scores_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  using Scores = std::map<int64_t, double>;

  const Held adapter_;
  const SharedColumns observations_, actions_, outcome_;
  EnvSpec spec_;
  Scores scores_;
  bool abandoned_ = false;
  bool mask_required_ = false;
};

class PythonPolicy final : public Policy {
 public:
  PythonPolicy(const nb::object& adapter, bool bypasses_host)
      : bypasses_host_(bypasses_host),
        adapter_(adapter),
        observations_(Share(adapter, "observations")),
        actions_(Share(adapter, "actions")) {}

  Status Load(const PolicyWeights& weights) override {
    std::optional<Batch> tensors;
    if (weights.tensors != loaded_) {
      // A copy, which the policy may keep and change.
      FOREBAY_ASSIGN(tensors, weights.tensors->CopyOnHost({}));
      loaded_ = weights.tensors;
    }
    return InPython([&] { adapter_->attr("load")(std::move(tensors), weights.params); });
  }

  Status Act(Arrays observations, const bool* starting, Arrays actions) override {
    if (!bypasses_host_) observations_.CopyFrom(observations);
    FOREBAY_TRY(InPython([&] { adapter_->attr("act")(Marked(starting, actions_.envs())); }));
    if (!bypasses_host_) actions_.CopyTo(actions);
    return OkStatus();
  }

  Status Explore(bool on) override {
    return InPython([&] { adapter_->attr("explore")(on); });
  }

  bool bypasses_host() const override { return bypasses_host_; }

  std::optional<Batch> Extras() const override { return adapter_.BatchOf("extras"); }

 private:
  const bool bypasses_host_;
  const Held adapter_;
  const SharedColumns observations_, actions_;
  std::shared_ptr<const Batch> loaded_;
};

nb::tuple Describe(const Column& column) {
  return nb::make_tuple(column.name, NameOf(column.dtype), column.shape);
}

}  // namespace

Status InPython(const std::function<void()>& call) {
  const nb::gil_scoped_acquire gil;
  try {
    call();
    return OkStatus();
  } catch (const nb::python_error& error) {
    const auto text = nb::cast<nb::bytes>(
        nb::module_::import_("forebay.errors").attr("_describe")(error.value()));
    return absl::UnknownError(std::string(text.c_str(), text.size()));
  }
}

EnvFactory PythonEnvFactory(nb::handle make) {
  return [make](const EnvContext& context) -> StatusOr<std::unique_ptr<Env>> {
    std::unique_ptr<Env> env;
    FOREBAY_TRY(InPython([&] { env = std::make_unique<PythonEnv>(make(EnvContext(context))); }));
    return env;
  };
}

PolicyFactory PythonPolicyFactory(nb::handle make) {
  return [make](const PolicyContext& context) -> StatusOr<std::unique_ptr<Policy>> {
    std::unique_ptr<Policy> policy;
    FOREBAY_TRY(InPython([&] {
      nb::list observations, actions;
      for (const Column& column : context.env.observations) observations.append(Describe(column));
      for (const ActionSpace& space : context.env.actions) actions.append(Describe(space.column));
      policy = std::make_unique<PythonPolicy>(
          make(observations, actions, context.envs, context.worker_index, NarrowSeed(context.seed)),
          context.env.writes_frames);
    }));
    return policy;
  };
}

}  // namespace forebay::python
