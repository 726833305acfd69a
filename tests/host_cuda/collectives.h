// Shuffles, atomics and printf. Fibers take turns, so a plain addition is already atomic.
#include <cstdio>

template <class T> T __shfl_sync(unsigned, T value, int lane) {
  host::offered[host::self][0] = &value;
  host::meet_warp();
  T received = *(const T*)host::of_lane(lane & 31, 0);
  host::meet_warp();
  return received;
}

template <class T> T atomicAdd(T* place, T value) { return std::exchange(*place, *place + value); }
inline half atomicAdd(half* place, half value) { return std::exchange(*place, half(float(*place) + float(value))); }
template <class T> T atomicCAS(T* place, T expected, T value) {
  return std::exchange(*place, *place == expected ? value : *place);
}
