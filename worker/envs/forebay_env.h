/* The C interface of an env plugin: a shared library that `forebay work --env plugin:PATH` loads.
 * This header is all that a plugin needs.
 *
 * One instance is a batch of envs, and one thread calls it. Arrays are row-major with the env axis
 * first, and are valid only during the call. A function that fails returns a message, which stays
 * valid until the next call and reaches the trainer; on success it returns NULL. */
#ifndef FOREBAY_ENV_H_
#define FOREBAY_ENV_H_

/* NOLINTBEGIN(modernize-*): this is C. */
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FOREBAY_ENV_ABI_VERSION 1

enum {
  FOREBAY_BOOL = 1,
  FOREBAY_INT8,
  FOREBAY_UINT8,
  FOREBAY_INT16,
  FOREBAY_UINT16,
  FOREBAY_INT32,
  FOREBAY_UINT32,
  FOREBAY_INT64,
  FOREBAY_UINT64,
  FOREBAY_FLOAT16,
  FOREBAY_BFLOAT16,
  FOREBAY_FLOAT32,
  FOREBAY_FLOAT64
};

/* One env's observation, or one part of it. */
typedef struct ForebayObservation {
  /* NULL for the column "observation"; "pixels" for "observation/pixels". */
  const char* name;
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;
} ForebayObservation;

/* Zeroed before `create`, and copied, with all that it points to, as soon as that returns. */
typedef struct ForebayEnvSpec {
  int32_t num_observations;
  const ForebayObservation* observations;
  /* Set this for discrete actions: an int64 for each env, from 0 to action_choices - 1. */
  int64_t action_choices;
  /* Or these for continuous ones: action_size floats for each env. Bounds may be infinite. A
   * Gaussian policy can exceed them, so clip. */
  int64_t action_size;
  const float* action_low;
  const float* action_high;
} ForebayEnvSpec;

typedef struct ForebayEnvArgs {
  int32_t num_envs;
  int32_t worker_index;
  /* One for each env. */
  const uint64_t* seeds;
  /* The text of --env-config; never NULL. */
  const char* config;
} ForebayEnvArgs;

typedef struct ForebayEnvPlugin {
  /* FOREBAY_ENV_ABI_VERSION. */
  int32_t abi_version;

  const char* (*create)(const ForebayEnvArgs* args, ForebayEnvSpec* spec, void** instance);

  /* Begins an episode in each env whose `which` is not 0, and writes only those envs' observations.
   * `observations` has an array for each one in the spec, in its order. */
  const char* (*reset)(void* instance, const uint8_t* which, void* const* observations);

  /* Steps every env, and writes all four results for each. An env whose episode ends writes its
   * final observation, and waits for `reset`. */
  const char* (*step)(void* instance, const void* actions, void* const* observations,
                      float* rewards, uint8_t* terminated, uint8_t* truncated);

  void (*destroy)(void* instance);
} ForebayEnvPlugin;

/* The one symbol that a plugin exports. */
__attribute__((visibility("default"))) const ForebayEnvPlugin* ForebayGetEnvPlugin(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* FOREBAY_ENV_H_ */
