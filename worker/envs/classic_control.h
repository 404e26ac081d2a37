#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "core/util/random.h"
#include "worker/env.h"

// Two of Gymnasium's tasks, one env each. Like Gymnasium's, they keep their state in doubles and
// round only the observation.
namespace forebay {

struct Transition {
  double reward;
  bool terminated;
};

// A pole hinged on a cart, which is pushed left (0) or right (1).
struct CartPole {
  using Action = int64_t;
  static constexpr int64_t kObservationSize = 4;
  static constexpr int kTimeLimit = 500;
  static ActionSpace Actions() { return ActionSpace::Discrete(2); }

  void Reset(Random& random) {
    for (double* value : {&position, &velocity, &angle, &spin})
      *value = random.Uniform(-0.05, 0.05);
  }

  Transition Step(Action action) {
    constexpr double kGravity = 9.8;
    constexpr double kPoleMass = 0.1;
    constexpr double kMass = kPoleMass + 1.0;
    constexpr double kHalfLength = 0.5;
    constexpr double kMoment = kPoleMass * kHalfLength;
    constexpr double kSeconds = 0.02;
    constexpr double kFallenAngle = 12 * 2 * std::numbers::pi / 360;

    const double sine = std::sin(angle);
    const double cosine = std::cos(angle);
    const double push = ((action == 1 ? 10.0 : -10.0) + kMoment * (spin * spin) * sine) / kMass;
    const double spin_rate = (kGravity * sine - cosine * push) /
                             (kHalfLength * (4.0 / 3.0 - kPoleMass * (cosine * cosine) / kMass));
    const double acceleration = push - kMoment * spin_rate * cosine / kMass;
    // Explicit Euler: positions move by the old velocities.
    position += kSeconds * velocity;
    angle += kSeconds * spin;
    velocity += kSeconds * acceleration;
    spin += kSeconds * spin_rate;
    return {1, std::abs(position) > 2.4 || std::abs(angle) > kFallenAngle};
  }

  std::array<double, kObservationSize> Observe() const { return {position, velocity, angle, spin}; }

  double position = 0;
  double velocity = 0;
  double angle = 0;
  double spin = 0;
};

// A rod to be swung upright, angle 0, by a limited torque.
struct Pendulum {
  using Action = float;
  static constexpr int64_t kObservationSize = 3;
  static constexpr int kTimeLimit = 200;
  static ActionSpace Actions() { return ActionSpace::Box({-2}, {2}); }

  void Reset(Random& random) {
    angle = random.Uniform(-std::numbers::pi, std::numbers::pi);
    spin = random.Uniform(-1, 1);
  }

  Transition Step(Action action) {
    constexpr double kSeconds = 0.05;
    // The terms of the torque alone are rounded to float32, as NumPy does with a float32 action.
    const float torque = std::clamp(action, -2.0F, 2.0F);
    const double from_upright = std::remainder(angle, 2 * std::numbers::pi);
    const double cost =
        from_upright * from_upright + 0.1 * (spin * spin) + 0.001F * (torque * torque);
    spin = std::clamp(spin + (15 * std::sin(angle) + 3.0F * torque) * kSeconds, -8.0, 8.0);
    angle += spin * kSeconds;
    return {-cost, false};
  }

  std::array<double, kObservationSize> Observe() const {
    return {std::cos(angle), std::sin(angle), spin};
  }

  double angle = 0;
  double spin = 0;
};

}  // namespace forebay
