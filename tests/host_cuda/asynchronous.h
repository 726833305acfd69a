// cp.async, and Hopper's instructions, written from the PTX manual without the compiler's formulas.
// Asynchronous work happens as late as it may, at the wait, so that a missing wait gives wrong numbers.
#include <deque>
#include <map>

#define __grid_constant__
struct TensorMap;
inline size_t __cvta_generic_to_shared(const void* p) { return (const unsigned char*)p - shared_memory; }

namespace host {
using Work = std::vector<std::function<void()>>;
struct Queue {
  Work open;
  std::deque<Work> groups;
  void commit() { groups.push_back(std::move(open)), open.clear(); }
  void wait(size_t pending) {
    for (; groups.size() > pending; groups.pop_front())
      for (auto& work : groups.front()) work();
  }
};
static Queue copy_queues[1024], store_queues[1024], wgmma_queues[1024];
static Meeting named_meetings[16];

struct Mbarrier {
  int needed, arrived, bytes, phase;
  Work loads;
  void settle() { if (arrived == needed && !bytes) arrived = 0, phase++; }
};
static std::map<void*, Mbarrier> mbarriers;

inline unsigned swizzle(unsigned address, int bytes) {
  int pieces = bytes ? bytes / 16 : 1;
  return address ^ address / 128 % pieces * 16;
}

// What the stand-in for cuTensorMapEncodeTiled packs, innermost axis first.
struct Map { unsigned long long address, itemsize, swizzle, extents[5], strides[5]; unsigned char box[5]; };
inline int move_box(const TensorMap* opaque, std::vector<int> corner, void* tile, bool loads) {
  const Map& map = *(const Map*)opaque;
  int count = 1;
  for (size_t axis = 0; axis < corner.size(); axis++) count *= map.box[axis] + 1;
  for (int number = 0; number < count; number++) {
    unsigned char* element = (unsigned char*)map.address;
    bool inside = true;
    for (int axis = 0, rest = number; axis < corner.size(); rest /= map.box[axis++] + 1) {
      long index = corner[axis] + rest % (map.box[axis] + 1);
      inside &= index >= 0 && index < map.extents[axis], element += index * map.strides[axis];
    }
    unsigned char* place = shared_memory + swizzle(__cvta_generic_to_shared(tile) + number * map.itemsize, map.swizzle);
    if (inside) memcpy(loads ? place : element, loads ? element : place, map.itemsize);
    else if (loads) memset(place, 0, map.itemsize);
  }
  return count * map.itemsize;
}
inline void tma_load(const TensorMap* map, std::vector<int> corner, void* tile, void* barrier) {
  // The map is copied, since the thread that holds it may have ended by the time that the load happens.
  mbarriers[barrier].loads.push_back([=, kept = *(const Map*)map] {
    mbarriers[barrier].bytes -= move_box((const TensorMap*)&kept, corner, tile, true);
  });
}
inline void tma_store(const TensorMap* map, std::vector<int> corner, void* tile) {
  store_queues[self].open.push_back([=] { move_box(map, corner, tile, false); });
}

// An operand is made of 8 x 8 core matrices, whose rows are 16 bytes.
inline unsigned short operand(unsigned long long descriptor, bool transposed, int x, int k) {
  int leading = (descriptor >> 16 & 0x3FFF) * 16, stride = (descriptor >> 32 & 0x3FFF) * 16;
  int bytes = descriptor >> 62 ? 256 >> (descriptor >> 62) : 0, along = transposed ? x : k, row = transposed ? k : x;
  int offset = bytes ? row / 8 * stride + row % 8 * bytes + along * 2 / bytes * leading + along * 2 % bytes
                     : x / 8 * stride + k / 8 * leading + row % 8 * 16 + along % 8 * 2;
  return *(unsigned short*)(shared_memory + swizzle((descriptor & 0x3FFF) * 16 + offset, bytes));
}
using Value = float (*)(unsigned short);
inline void wgmma(float* c, std::function<unsigned short(int, int)> a, unsigned long long b, int n, bool transposed, Value value, bool adds) {
  wgmma_queues[self].open.push_back([=, t = self % 128] {
    if (!adds) memset(c, 0, n / 2 * sizeof(float));
    for (int e = 0; e < n / 2; e++)
      for (int row = t / 32 * 16 + t % 32 / 4 + e % 4 / 2 * 8, column = e / 4 * 8 + t % 4 * 2 + e % 2, k = 0; k < 16; k++)
        c[e] += value(a(row, k)) * value(operand(b, transposed, column, k));
  });
}
inline std::function<unsigned short(int, int)> from_registers(const void* registers) {
  std::vector<unsigned short> rows;
  offered[self][0] = registers;
  meet_warp();
  for (int row = 0; row < 16; row++)
    for (int k = 0; k < 16; k++) rows.push_back(of_lane(row % 8 * 4 + k % 8 / 2, 0)[k / 8 * 4 + row / 8 * 2 + k % 2]);
  meet_warp();
  return [=](int row, int k) { return rows[row % 16 * 16 + k]; };
}
inline std::function<unsigned short(int, int)> from_shared(unsigned long long descriptor, bool transposed) {
  return [=](int row, int k) { return operand(descriptor, transposed, row, k); };
}

inline void stmatrix(void* row, const void* registers, int count, bool transposed) {
  offered[self][0] = row;
  meet_warp();
  for (int lane = self % 32, e = 0; e < 2 * count; e++) {
    int i = lane / 4, j = lane % 4 * 2 + e % 2;
    ((unsigned short*)of_lane(e / 2 * 8 + (transposed ? j : i), 0))[transposed ? i : j] = ((unsigned short*)registers)[e];
  }
  meet_warp();
}
}  // namespace host

#define QUEUE(name, afterwards) \
  inline void name##_commit_group() { host::name##_queues[host::self].commit(); } \
  template <int pending> void name##_wait_group() { host::name##_queues[host::self].wait(pending); afterwards; }
QUEUE(copy, ) QUEUE(store, ) QUEUE(wgmma, host::meet_warp())  // a warp waits for its products as one
template <int pending> void store_wait_reads() { store_wait_group<pending>(); }
inline float fast_exp2f(float x) { return x < -126 ? 0 : exp2f(x); }
#define CP_ASYNC(n) \
  inline void cp_async_##n(void* dst, const void* src, bool present) { \
    memset(dst, 0xFF, n); \
    host::copy_queues[host::self].open.push_back([=] { present ? memcpy(dst, src, n) : memset(dst, 0, n); }); \
  }
CP_ASYNC(4) CP_ASYNC(8) CP_ASYNC(16)
#define STMATRIX(n) \
  inline void stmatrix_x##n(void* row, const void* r) { host::stmatrix(row, r, n, false); } \
  inline void stmatrix_x##n##_trans(void* row, const void* r) { host::stmatrix(row, r, n, true); }
STMATRIX(1) STMATRIX(2) STMATRIX(4)

inline void named_barrier(int barrier, int threads) { host::meet(host::named_meetings[barrier], threads); }
inline void prefetch_map(const TensorMap*) {}
inline void fence_async() {}
inline void wgmma_fence() {}
template <int count> void pin_registers(void*) {}
template <int count> void take_registers() {}
template <int count> void keep_registers() {}

inline void mbarrier_init(void* barrier, int arrivals) { host::mbarriers[barrier] = {arrivals}; }
inline void mbarrier_expect(void* barrier, int bytes) {
  host::Mbarrier& state = host::mbarriers[barrier];
  state.bytes += bytes, state.arrived++, state.settle();
}
inline void mbarrier_arrive(void* barrier) { mbarrier_expect(barrier, 0); }
inline bool mbarrier_wait_or_give_up(void* barrier, int parity, long long* fault) {
  host::Mbarrier& state = host::mbarriers[barrier];
  for (int attempts = 0; state.phase % 2 == parity; attempts++) {
    if (attempts > 1000 && fault && *fault) return false;
    for (auto& load : std::exchange(state.loads, {})) load(), state.settle();
    host::yield();
  }
  return true;
}
inline void mbarrier_wait(void* barrier, int parity) { mbarrier_wait_or_give_up(barrier, parity, nullptr); }

#define UNWRAP(...) __VA_ARGS__
#define TMA(rank, parameters, corner) \
  inline void tma_load_##rank##d(const TensorMap* map, UNWRAP parameters, void* tile, void* barrier) { \
    host::tma_load(map, {UNWRAP corner}, tile, barrier); \
  } \
  inline void tma_store_##rank##d(const TensorMap* map, UNWRAP parameters, void* tile) { host::tma_store(map, {UNWRAP corner}, tile); }
TMA(1, (int a), (a)) TMA(2, (int a, int b), (a, b)) TMA(3, (int a, int b, int c), (a, b, c))
TMA(4, (int a, int b, int c, int d), (a, b, c, d)) TMA(5, (int a, int b, int c, int d, int e), (a, b, c, d, e))

#define WGMMA_FORM(width, type, form, A, a, transposed) \
  inline void wgmma_m64n##width##k16_##type##_##form(float* c, A given, unsigned long long b, bool adds = true) { \
    host::wgmma(c, host::a, b, width, transposed, host::from_##type, adds); \
  }
#define WGMMA_A(width, type, form, A, a) \
  WGMMA_FORM(width, type, form##n, A, a, false) WGMMA_FORM(width, type, form##t, A, a, true)
#define WGMMA_TYPE(width, type) \
  WGMMA_A(width, type, r, const void*, from_registers(given)) \
  WGMMA_A(width, type, n, unsigned long long, from_shared(given, false)) \
  WGMMA_A(width, type, t, unsigned long long, from_shared(given, true))
#define WGMMA(width) WGMMA_TYPE(width, f16) WGMMA_TYPE(width, bf16)
WGMMA(8) WGMMA(16) WGMMA(24) WGMMA(32) WGMMA(48) WGMMA(64) WGMMA(96) WGMMA(128) WGMMA(192) WGMMA(256)
