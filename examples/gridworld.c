/* An env plugin: walk from a random cell of a square grid to its far corner.
 *
 *   cc -O2 -shared -fPIC -I worker/envs examples/gridworld.c -o gridworld.so
 *   forebay work --collector train --env plugin:gridworld.so --env-config 8
 *
 * The config is the grid's side. Actions are left, right, up and down, and each step costs 1. */
#include <stdlib.h>

#include "forebay_env.h"

typedef struct {
  uint64_t random;
  int cell[2];
  int steps;
} Walker;

typedef struct {
  int side;
  int count;
  Walker walkers[];
} Grid;

static int DrawBelow(Walker* walker, int bound) {
  walker->random = walker->random * 6364136223846793005U + 1442695040888963407U;
  return (int)((walker->random >> 33) % (uint64_t)bound);
}

static void Observe(const Grid* grid, int env, float* observations) {
  for (int axis = 0; axis < 2; ++axis) {
    observations[2 * env + axis] = (float)grid->walkers[env].cell[axis] / (float)(grid->side - 1);
  }
}

static const char* Create(const ForebayEnvArgs* args, ForebayEnvSpec* spec, void** instance) {
  static const int64_t kShape[] = {2};
  static const ForebayObservation kPosition = {NULL, FOREBAY_FLOAT32, 1, kShape};
  spec->num_observations = 1;
  spec->observations = &kPosition;
  spec->action_choices = 4;

  char* end = NULL;
  const long side = strtol(args->config[0] == '\0' ? "5" : args->config, &end, 10);
  if (*end != '\0' || side < 2 || side > 1000) return "the config must be a side from 2 to 1000";
  Grid* grid = calloc(1, sizeof(Grid) + args->num_envs * sizeof(Walker));
  if (grid == NULL) return "out of memory";
  grid->side = (int)side;
  grid->count = args->num_envs;
  for (int env = 0; env < grid->count; ++env) grid->walkers[env].random = args->seeds[env];
  *instance = grid;
  return NULL;
}

static const char* Reset(void* instance, const uint8_t* which, void* const* observations) {
  Grid* grid = instance;
  for (int env = 0; env < grid->count; ++env) {
    if (!which[env]) continue;
    Walker* walker = &grid->walkers[env];
    for (int axis = 0; axis < 2; ++axis) walker->cell[axis] = DrawBelow(walker, grid->side - 1);
    walker->steps = 0;
    Observe(grid, env, observations[0]);
  }
  return NULL;
}

static const char* Step(void* instance, const void* actions, void* const* observations,
                        float* rewards, uint8_t* terminated, uint8_t* truncated) {
  Grid* grid = instance;
  const int last = grid->side - 1;
  for (int env = 0; env < grid->count; ++env) {
    Walker* walker = &grid->walkers[env];
    const int64_t action = ((const int64_t*)actions)[env];
    int* coordinate = &walker->cell[action / 2];
    const int moved = *coordinate + (action % 2 == 0 ? -1 : 1);
    if (moved >= 0 && moved <= last) *coordinate = moved;
    Observe(grid, env, observations[0]);
    rewards[env] = -1;
    terminated[env] = walker->cell[0] == last && walker->cell[1] == last;
    truncated[env] = ++walker->steps >= 10 * grid->side;
  }
  return NULL;
}

const ForebayEnvPlugin* ForebayGetEnvPlugin(void) {
  static const ForebayEnvPlugin kPlugin = {FOREBAY_ENV_ABI_VERSION, Create, Reset, Step, free};
  return &kPlugin;
}
