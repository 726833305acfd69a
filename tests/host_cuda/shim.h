// Enough of CUDA for g++. Each thread is a fiber that runs until it has to wait for others.
#include <setjmp.h>
#include <ucontext.h>

#include <cmath>
#include <cstring>
#include <functional>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))

struct dim3 { unsigned x, y, z; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
static dim3 threadIdx, blockIdx, gridDim, blockDim;
extern "C" { alignas(1024) unsigned char shared_memory[232448]; }

template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
using std::abs;
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float __uint_as_float(unsigned bits) { float x; memcpy(&x, &bits, 4); return x; }
inline unsigned __float_as_uint(float x) { unsigned bits; memcpy(&bits, &x, 4); return bits; }

struct half {
  _Float16 value;
  half() = default;
  explicit half(float x) : value(x) {}
  explicit half(double x) : value(x) {}
  explicit operator float() const { return value; }
};

namespace host {
struct Fiber { jmp_buf place; bool started, done; };
struct Meeting { int arrived = 0, round = 0; };
static Fiber fibers[1024];
static jmp_buf scheduler;
static void (*kernel)();
static int self, thread_count, running;
static Meeting block_meeting, warp_meetings[32];
static const void* offered[1024][2];

// A fiber gets its stack from makecontext, and then switches by _longjmp, which needs no system call.
inline void yield() { if (!_setjmp(fibers[self].place)) _longjmp(scheduler, 1); }
inline void resume() {
  if (_setjmp(scheduler)) return;
  if (std::exchange(fibers[self].started, true)) _longjmp(fibers[self].place, 1);
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {new char[1 << 17], 0, 1 << 17};
  makecontext(&start, [] { for (;; yield()) kernel(), fibers[self].done = true; }, 0);
  setcontext(&start);
}
inline void meet(Meeting& meeting, const int& count) {
  int round = meeting.round;
  for (meeting.arrived++; meeting.round == round && meeting.arrived < count;) yield();
  if (meeting.round == round) meeting = {0, round + 1};
}
inline void meet_warp() { meet(warp_meetings[self / 32], 32); }
inline const unsigned short* of_lane(int lane, int which) { return (const unsigned short*)offered[self / 32 * 32 + lane][which]; }

inline void run_block(dim3 shape) {
  thread_count = shape.x * shape.y * shape.z;
  memset(shared_memory, 0xFF, sizeof shared_memory);
  for (int t = 0; t < thread_count; t++) fibers[t].done = false;
  for (running = thread_count; running;)
    for (self = 0; self < thread_count; self++) {
      if (fibers[self].done) continue;
      threadIdx = {self % shape.x, self / shape.x % shape.y, self / shape.x / shape.y};
      resume();
      running -= fibers[self].done;
    }
}

template <class T> T argument(void* bytes) { T value; memcpy(&value, bytes, sizeof value); return value; }
template <class... Args, size_t... At> void call(void (*f)(Args...), void** args, std::index_sequence<At...>) { f(argument<Args>(args[At])...); }
template <class... Args> void launch(void (*f)(Args...), dim3* sizes, void** args) {
  gridDim = sizes[0], blockDim = sizes[1];
  static void (*function)(Args...);
  static void** arguments;
  function = f, arguments = args, kernel = [] { call(function, arguments, std::index_sequence_for<Args...>()); };
  for (unsigned z = 0; z < sizes[0].z; z++)
    for (unsigned y = 0; y < sizes[0].y; y++)
      for (unsigned x = 0; x < sizes[0].x; x++) blockIdx = {x, y, z}, run_block(sizes[1]);
}

// The register layouts below are those of the PTX manual, written out again without the compiler's formulas.
inline void ldmatrix(void* registers, const void* row, int count, bool transposed) {
  offered[self][0] = row;
  meet_warp();
  for (int lane = self % 32, e = 0; e < 2 * count; e++) {
    int i = lane / 4, j = lane % 4 * 2 + e % 2;
    ((unsigned short*)registers)[e] = transposed ? of_lane(e / 2 * 8 + j, 0)[i] : of_lane(e / 2 * 8 + i, 0)[j];
  }
  meet_warp();
}
inline float from_f16(unsigned short bits) { _Float16 x; memcpy(&x, &bits, 2); return x; }
inline float from_bf16(unsigned short bits) { return __uint_as_float(bits << 16); }
inline void mma(float* c, const void* a, const void* b, int depth, float (*value)(unsigned short)) {
  offered[self][0] = a, offered[self][1] = b;
  meet_warp();
  for (int lane = self % 32, e = 0; e < 4; e++)
    for (int row = lane / 4 + e / 2 * 8, column = lane % 4 * 2 + e % 2, k = 0; k < depth; k++)
      c[e] += value(of_lane(row % 8 * 4 + k % 8 / 2, 0)[k / 8 * 4 + row / 8 * 2 + k % 2]) *
              value(of_lane(column * 4 + k % 8 / 2, 1)[k / 8 * 2 + k % 2]);
  meet_warp();
}
}  // namespace host

inline void __syncthreads() { host::meet(host::block_meeting, host::running); }  // as on a GPU, a thread that has ended is not waited for
inline int __syncthreads_or(int vote) {
  static int any;
  any = 0;
  __syncthreads();
  any |= vote != 0;
  __syncthreads();
  const int result = any;
  __syncthreads();
  return result;
}
#define LDMATRIX(n) \
  inline void ldmatrix_x##n(void* r, const void* row) { host::ldmatrix(r, row, n, false); } \
  inline void ldmatrix_x##n##_trans(void* r, const void* row) { host::ldmatrix(r, row, n, true); }
LDMATRIX(1) LDMATRIX(2) LDMATRIX(4)
#define MMA(k, type) \
  inline void mma_m16n8k##k##_##type(float* c, const void* a, const void* b) { host::mma(c, a, b, k, host::from_##type); }
MMA(8, f16) MMA(16, f16) MMA(8, bf16) MMA(16, bf16)
#define DP4A(a_name, A, b_name, B) \
  inline void dp4a_##a_name##_##b_name(int* c, const void* a, const void* b) { \
    for (int k = 0; k < 4; k++) *c += ((const A*)a)[k] * ((const B*)b)[k]; \
  }
DP4A(s32, signed char, s32, signed char) DP4A(u32, unsigned char, u32, unsigned char)
DP4A(s32, signed char, u32, unsigned char) DP4A(u32, unsigned char, s32, signed char)
