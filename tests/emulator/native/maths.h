// The C library's functions stand in for the vendors'. Those are accurate to a few units in the last place.
#pragma once

#define EACH_FUNCTION(one, two, three) \
  one(floor) one(ceil) one(rint) one(fabs) one(sqrt) one(exp) one(log) one(sin) one(cos) one(tan) \
  two(pow) two(atan2) two(fmod) three(fma)
