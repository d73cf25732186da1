// What Python hands over: instructions on tensors that stay in place. `tape.py` has the same
// layout.
#pragma once

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__AVX512F__)
constexpr int64_t LANES = 16;
#elif defined(__AVX__)
constexpr int64_t LANES = 8;
#else
constexpr int64_t LANES = 4;
#endif
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Integers __attribute__((vector_size(4 * LANES)));
typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));

// A macro, since a reference would be taken for aligned.
#define VECTOR(place) (*(Vector*)(place))
#define INLINE inline __attribute__((always_inline))

constexpr int AXES = 6;
enum Type : int64_t { FLOAT, BOOL, LONG };

struct Operand {
  float* data;  // null if it is absent
  Type type;
  int64_t strides[AXES];
};

struct Instruction {
  void (*kernel)(const Instruction&);
  int64_t sizes[AXES];
  double numbers[4];
  Operand operands[6];
};

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE Vector all(float x) { return x - Vector{}; }

INLINE float total(Vector sum) {
  Four quarter = {};
#pragma GCC unroll 4
  for (int64_t lane = 0; lane < LANES; lane += 4)
    quarter += Four{sum[lane], sum[lane + 1], sum[lane + 2], sum[lane + 3]};
  return (quarter[0] + quarter[2]) + (quarter[1] + quarter[3]);
}

// The threads are torch's own, so that two pools never compete.
static void (*start_threads)(void (*work)(void*), void* argument, unsigned threads, unsigned flags);
static thread_local int64_t threads = 1;

// Calls work(first, last) on pieces of [0, count), each by whichever thread is free. One thread runs
// the same machine code as several, and so rounds alike.
template <typename Work>
void in_pieces(int64_t count, int64_t piece, bool worth_threads, Work work) {
  const bool alone = threads == 1 || !worth_threads || !start_threads;
  struct Shared {
    Work work;
    int64_t count, piece, next;
  } shared{work, count, alone ? count : piece, 0};
  void (*volatile take_pieces)(void*) = [](void* argument) {
    Shared& s = *static_cast<Shared*>(argument);
    for (int64_t i; (i = __atomic_fetch_add(&s.next, s.piece, __ATOMIC_RELAXED)) < s.count;)
      s.work(i, least(i + s.piece, s.count));
  };
  alone ? take_pieces(&shared) : start_threads(take_pieces, &shared, threads, 0);
}
