// Work along axes: copying between layouts and types, reducing, and LayerNorm.
#pragma once

#include "formulas.h"

// The last two axes are a plane, and `move_row` moves one row of it.
template <typename To, typename From, typename Move>
INLINE void each_row(const Instruction& op, Move move_row) {
  const Operand &to = op.operands[0], &from = op.operands[1];
  const int64_t *n = op.sizes, planes = n[0] * n[1] * n[2] * n[3], rows = n[4];
  const int64_t down_to = to.strides[4], down_from = from.strides[4];
  for (int64_t plane = 0; plane < planes; ++plane) {
    To* y = reinterpret_cast<To*>(to.data);
    const From* x = reinterpret_cast<const From*>(from.data);
    for (int64_t axis = 3, rest = plane; rest; rest /= n[axis--])
      y += rest % n[axis] * to.strides[axis], x += rest % n[axis] * from.strides[axis];
    for (int64_t i = 0; i < rows; ++i, y += down_to, x += down_from) move_row(y, x);
  }
}

template <typename To, typename From>
void convert(const Instruction& op) {
  const int64_t n = op.sizes[5], to = op.operands[0].strides[5], from = op.operands[1].strides[5];
  each_row<To, From>(op, [=](To* y, const From* x) {
    for (int64_t j = 0; j < n; ++j) y[j * to] = To(x[j * from]);
  });
}

// Rows of at least one Unit, dense or all one number. The last Unit overlaps the one before.
template <typename Unit>
void copy_by(const Instruction& op) {
  constexpr int64_t step = sizeof(Unit) / 4;
  const int64_t last = op.sizes[5] - step, dense = op.operands[1].strides[5];
  each_row<float, float>(op, [=](float* y, const float* x) {
    auto move = [&](int64_t j) {
      Unit value = *x - Unit{};
      if (dense) memcpy(&value, x + j, sizeof(Unit));
      memcpy(y + j, &value, sizeof(Unit));
    };
    for (int64_t j = 0; j < last; j += step) move(j);
    move(last);
  });
}

extern "C" void copy(const Instruction& op) {
  static void (*const converters[3][3])(const Instruction&) = {
      {convert<float, float>, convert<float, bool>, convert<float, int64_t>},
      {convert<bool, float>, convert<bool, bool>, convert<bool, int64_t>},
      {convert<int64_t, float>, convert<int64_t, bool>, convert<int64_t, int64_t>}};
  const Operand &to = op.operands[0], &from = op.operands[1];
  const bool plain =
      to.type == FLOAT && from.type == FLOAT && to.strides[5] == 1 && from.strides[5] <= 1;
  if (plain && op.sizes[5] >= LANES)
    copy_by<Vector>(op);
  else if (plain && op.sizes[5] >= 4)
    copy_by<Four>(op);
  else
    converters[to.type][from.type](op);
}

// Dense [outer, n, inner] to [outer, inner], times a number.
template <typename Join>
INLINE void reduce(const Instruction& op, float start, Join join) {
  const int64_t outer = op.sizes[0], n = op.sizes[1], inner = op.sizes[2];
  const float factor = op.numbers[0];
  auto join_one = [&](float a, float b) { return join(a, b); };
  for (int64_t i = 0; i < outer; ++i) {
    const float* x = op.operands[1].data + i * n * inner;
    float* y = op.operands[0].data + i * inner;
    int64_t j = 0, k = 0;
    if (inner == 1) {
      float found = start;
      if (n >= 2 * LANES) {
        Vector lanes = all(start);
        for (; k + LANES <= n; k += LANES) lanes = join(lanes, VECTOR(x + k));
        for (int lane = 0; lane < LANES; ++lane) found = join_one(found, lanes[lane]);
      }
      for (; k < n; ++k) found = join_one(found, x[k]);
      *y = found * factor;
      continue;
    }
    for (j = 0; j < inner; ++j) y[j] = start;
    for (; k + 4 <= n; k += 4, x += 4 * inner) {
      auto four = [&](auto at) {
        return join(join(at(0), at(inner)), join(at(2 * inner), at(3 * inner)));
      };
      for (j = 0; j + LANES <= inner; j += LANES)
        VECTOR(y + j) = join(VECTOR(y + j), four([&](int64_t by) { return VECTOR(x + j + by); }));
      for (; j < inner; ++j) y[j] = join(y[j], four([&](int64_t by) { return x[j + by]; }));
    }
    for (; k < n; ++k, x += inner) {
      for (j = 0; j + LANES <= inner; j += LANES)
        VECTOR(y + j) = join(VECTOR(y + j), VECTOR(x + j));
      for (; j < inner; ++j) y[j] = join(y[j], x[j]);
    }
    for (j = 0; factor != 1 && j < inner; ++j) y[j] *= factor;
  }
}

extern "C" void sum(const Instruction& op) {
  reduce(op, 0, [](auto a, auto b) { return a + b; });
}
extern "C" void amax(const Instruction& op) {
  reduce(op, -INFINITE, [](auto a, auto b) { return (b > a) | (b != b) ? b : a; });
}
extern "C" void amin(const Instruction& op) {
  reduce(op, INFINITE, [](auto a, auto b) { return (b < a) | (b != b) ? b : a; });
}

// LayerNorm's y = (x - mean) / spread; or, given the gradient g of y, that of x. Each stage takes
// several rows, whose sums then do not wait for each other. Its unit T is a Vector or a float.
template <typename T>
void standardize(const Instruction& op, int64_t from, int64_t to) {
  constexpr int64_t step = sizeof(T) / sizeof(float), group = 8;
  float* out = op.operands[0].data;
  const float *x = op.operands[1].data, *g = op.operands[2].data;
  const int64_t width = op.sizes[1];
  const float eps = op.numbers[0], share = 1.f / width;
  const bool relu = op.numbers[1];
  auto in = [=](const float* m, int64_t i, int64_t j) {
    T value;
    memcpy(&value, m + i * width + j, sizeof(T));
    return value;
  };
  auto mean_of = [&](auto term) {
    T sum = {};
    for (int64_t j = 0; j < width; j += step) sum += term(j);
    if constexpr (step > 1)
      return total(sum) * share;
    else
      return sum / width;
  };
  for (int64_t first = from; first < to; first += group) {
    float mean[group], scale[group], level[group], slope[group];
    const int64_t count = least(group, to - first);
    auto each = [&](auto work) {
      for (int64_t r = 0; r < count; ++r) work(r, first + r);
    };
    each([&](int64_t r, int64_t i) { mean[r] = mean_of([&](int64_t j) { return in(x, i, j); }); });
    each([&](int64_t r, int64_t i) {
      auto square = [&](int64_t j) {
        const T gap = in(x, i, j) - mean[r];
        return gap * gap;
      };
      scale[r] = 1 / __builtin_sqrtf(mean_of(square) + eps);
    });
    auto y = [&](int64_t r, int64_t j) -> T { return (in(x, first + r, j) - mean[r]) * scale[r]; };
    if (g)
      each([&](int64_t r, int64_t i) {
        level[r] = mean_of([&](int64_t j) { return in(g, i, j); });
        slope[r] = mean_of([&](int64_t j) { return in(g, i, j) * y(r, j); });
      });
    each([&](int64_t r, int64_t i) {
      for (int64_t j = 0; j < width; j += step) {
        T value = y(r, j), zero = {};
        if (g)
          value = (in(g, i, j) - level[r] - value * slope[r]) * scale[r];
        else if (relu)
          value = value <= zero ? zero : value;
        memcpy(out + i * width + j, &value, sizeof(T));
      }
    });
  }
}

// Over the last axis of dense [rows, width], with no gain or shift.
extern "C" void layer_norm(const Instruction& op) {
  const int64_t rows = op.sizes[0], width = op.sizes[1];
  in_pieces(rows, 32, rows * width >= 1 << 17, [&](int64_t from, int64_t to) {
    (width % LANES ? standardize<float> : standardize<Vector>)(op, from, to);
  });
}
