// The kernels that replay a recorded step. They are built once, and serve every learner and size.
// No result depends on the number of threads.

#include "axes.h"
#include "product.h"

extern "C" void use_threads(decltype(start_threads) start) { start_threads = start; }

extern "C" void play(const Instruction* tape, int64_t length, int64_t n_threads) {
  threads = n_threads;
  for (int64_t i = 0; i < length; ++i) tape[i].kernel(tape[i]);
}
