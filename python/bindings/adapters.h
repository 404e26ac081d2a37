#pragma once

#include "python/bindings/bindings.h"
#include "worker/policy.h"

// Envs and policies that are written in Python, behind the worker's interfaces. Their data passes
// through batches that both languages can see; _core.pyi says what Python's side provides. The
// caller keeps `make` alive, and calls the factories and what they make without the GIL.
namespace forebay::python {

// For Python's seeds, since many simulators take only a positive int32.
inline uint64_t NarrowSeed(uint64_t seed) { return seed >> 33; }

EnvFactory PythonEnvFactory(nb::handle make);
PolicyFactory PythonPolicyFactory(nb::handle make);

// Runs `call` with the GIL, and returns what it raises as an error with Python's traceback.
Status InPython(const std::function<void()>& call);

}  // namespace forebay::python
