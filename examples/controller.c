// Swings a simulated pendulum up, with the controller that controller.py has trained and exported.
#include <math.h>
#include <stdio.h>

#include "policy.h"

int main(void) {
  static _Alignas(64) char workspace[POLICY_WORKSPACE_BYTES];
  const double pi = acos(-1), gravity = 9.81, tick = 0.001;
  double angle = pi - 0.1, speed = 0;  // It hangs almost straight down.
  float torque = 0;
  for (int ticks = 0; ticks <= 8000; ticks++) {
    if (ticks % 50 == 0) {  // The controller runs 20 times a second.
      const float measured_angle = angle, measured_speed = speed;
      policy(&measured_angle, &measured_speed, &torque, workspace);
    }
    if (ticks % 1000 == 0) printf("%d s: %4.0f degrees from the top\n", ticks / 1000, angle * 180 / pi);
    speed += tick * (gravity * sin(angle) + torque);
    angle = remainder(angle + tick * speed, 2 * pi);
  }
  const int is_up = fabs(angle) < 0.15 && fabs(speed) < 0.3;
  puts(is_up ? "The pendulum is balanced." : "The pendulum is not balanced.");
  return !is_up;
}
