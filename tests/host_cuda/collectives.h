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

// The wide atomics trap on an address that is not a multiple of their size, as the hardware does.
namespace host {
inline unsigned short to_f16(float x) { _Float16 y = x; unsigned short bits; memcpy(&bits, &y, 2); return bits; }
inline unsigned short to_bf16(float x) { unsigned bits = __float_as_uint(x); return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16; }
inline void add_floats(float* place, const float* values, int count) {
  if ((size_t)place % (4 * count)) __builtin_trap();
  for (int e = 0; e < count; e++) place[e] += values[e];
}
inline void add_pair(void* place, const void* values, float (*from)(unsigned short), unsigned short (*to)(float)) {
  unsigned old = *(unsigned*)place, added = *(const unsigned*)values;
  *(unsigned*)place = to(from(old) + from(added)) | (unsigned)to(from(old >> 16) + from(added >> 16)) << 16;
}
}  // namespace host
inline void red_global_v2_f32(float* place, const float* values) { host::add_floats(place, values, 2); }
inline void red_global_v4_f32(float* place, const float* values) { host::add_floats(place, values, 4); }
#define RED_PAIR(scope, type) \
  inline void red_##scope##_##type##x2(void* p, const void* v) { host::add_pair(p, v, host::from_##type, host::to_##type); }
RED_PAIR(global, f16) RED_PAIR(shared, f16) RED_PAIR(global, bf16) RED_PAIR(shared, bf16)
