// A batched layer: x @ weight, then a bias, a ReLU or a ReLU's slope.
//
// At a learner's sizes BLAS spends much of its time copying, on narrow outputs above all, and the
// bias and the ReLU are each another pass. Here a part of the result stays in registers throughout.
// After a ReLU about half of x is zero, and those terms are skipped.
#pragma once

#include "tape.h"

constexpr int64_t WORTH_THREADS = 1 << 22;

struct Matrix {
  float* data = nullptr;
  int64_t apart = 0, down = 0, across = 0;

  Matrix() = default;
  Matrix(const Operand& x)
      : data(x.data), apart(x.strides[0]), down(x.strides[1]), across(x.strides[2]) {}
  float* at(int64_t i, int64_t j) const { return data + i * down + j * across; }
  Matrix from(int64_t member, int64_t i = 0, int64_t j = 0) const {
    Matrix part = *this;
    if (data) part.data = at(i, j) + member * apart;
    return part;
  }

  // Up to LANES entries of a row, and then zeros.
  Vector load(int64_t i, int64_t j, int64_t count) const {
    if (count >= LANES && across == 1) return VECTOR(at(i, j));
    Vector v = {};
    for (int64_t lane = 0; lane < least(count, LANES); ++lane) v[lane] = *at(i, j + lane);
    return v;
  }
};

// out = start + x @ weight over `depth` terms. So written, a ReLU and a gate leave NaN as it is.
struct Pass {
  Matrix x, weight, start, gate, out;
  bool relu;
  int64_t rows, columns, depth;

  // Some of it. Only the last terms are followed by the ReLU or the gate.
  Pass part(int64_t i, int64_t n_rows, int64_t j, int64_t n_columns, int64_t k,
            int64_t n_terms) const {
    const bool last = k + n_terms >= depth;
    return {x.from(0, i, k),
            weight.from(0, k, j),
            (k ? out : start).from(0, i, j),
            last ? gate.from(0, i, j) : Matrix(),
            out.from(0, i, j),
            last && relu,
            least(n_rows, rows - i),
            least(n_columns, columns - j),
            least(n_terms, depth - k)};
  }
};

// The weights, as panels of SPAN columns, each row after row. It reads in the order of memory,
// since what it reads is seldom in the cache.
template <int64_t SPAN>
void pack(const Pass& p, float* store) {
  struct Row {
    float entries[SPAN];
  };
  const Matrix weight = p.weight;
  const int64_t depth = p.depth, columns = p.columns, whole = columns / SPAN;
  Row* rows = reinterpret_cast<Row*>(store);
  if (columns % SPAN) memset(rows + whole * depth, 0, depth * sizeof(Row));
  int64_t done = 0;
  if (weight.across == 1) {
    for (int64_t k = 0; k < depth; ++k)
      for (int64_t j = 0; j < whole * SPAN; j += LANES)
        VECTOR(rows[j / SPAN * depth + k].entries + j % SPAN) = VECTOR(weight.at(k, 0) + j);
    done = whole * SPAN;
  }
  const int64_t down = weight.down;
  for (; down == 1 && depth % 4 == 0 && done + 4 <= columns; done += 4) {
    float* from = weight.at(0, done);
    Row* panel = rows + done / SPAN * depth;
    for (int64_t k = 0, next = weight.across, j = done % SPAN; k < depth; k += 4, from += 4) {
      const Four a = *(Four*)from, b = *(Four*)(from + next);
      const Four c = *(Four*)(from + 2 * next), d = *(Four*)(from + 3 * next);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) *(Four*)(panel[k + i].entries + j) = Four{a[i], b[i], c[i], d[i]};
    }
  }
  for (int64_t j = done; j < columns; ++j) {
    const float* from = weight.at(0, j);
    Row* panel = rows + j / SPAN * depth;
#pragma GCC unroll 8
    for (int64_t k = 0; k < depth; ++k) panel[k].entries[j % SPAN] = from[k * down];
  }
}

#include "dense.h"
#include "sparse.h"

// [M, n, k] times [M, k, m]. The numbers say whether x is a ReLU's, and whether a ReLU follows.
extern "C" void product(const Instruction& op) {
  const Operand* x = op.operands;
  for (int64_t member = 0; member < op.sizes[0]; ++member) {
    auto own = [&](int i) { return Matrix(x[i]).from(member); };
    const Pass p{own(1),      own(2),      own(3),     own(4), own(0), bool(op.numbers[1]),
                 op.sizes[1], op.sizes[3], op.sizes[2]};
    const bool suits =
        (op.numbers[0] || p.depth <= FEW_TERMS) && (!p.start.data || p.start.across == 1);
    const int64_t wide = suits ? p.columns / STRIP * STRIP : 0;
    if (wide) by_rows(p.part(0, p.rows, 0, wide, 0, p.depth), op.numbers[0]);
    if (wide < p.columns) by_tiles(p.part(0, p.rows, wide, p.columns, 0, p.depth));
  }
}
