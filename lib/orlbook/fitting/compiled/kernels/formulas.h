// Arithmetic entry by entry, and Adam. Each formula has the name of one of torch's operators, whose
// arguments are a, b, c and d. Truth is 1 or 0.
#pragma once

#include "tape.h"

constexpr float INFINITE = __builtin_inff();
const Vector ZERO = {}, ONE = ZERO + 1;

INLINE Vector absolute(Vector x) { return (Vector)((Integers)x & 0x7fffffff); }
INLINE Vector truth(Integers mask) { return mask ? ONE : ZERO; }
INLINE Vector above(Vector x, Vector low) { return x < low ? low : x; }  // NaN stays NaN
INLINE Vector below(Vector x, Vector high) { return x > high ? high : x; }
INLINE Vector larger(Vector x, Vector y) { return y != y ? y : above(x, y); }
INLINE Vector smaller(Vector x, Vector y) { return y != y ? y : below(x, y); }

INLINE Vector root(Vector x) {
  Vector y;
  for (int lane = 0; lane < LANES; ++lane) y[lane] = __builtin_sqrtf(x[lane]);
  return y;
}

// exp(x) - less, for `less` of 0 or 1, by x = n log 2 + r and Taylor's series in r.
INLINE Vector exponential(Vector x, float less = 0) {
  x = below(above(x, all(-110)), all(89));
  const Vector rounder = all(12582912), shifted = x * 1.44269504f + rounder, n = shifted - rounder;
  const Vector r = x - n * 0.693359375f + n * 2.12194440e-4f;
  Vector series = r * (1.f / 5040) + 1.f / 720;
  series = (((series * r + 1.f / 120) * r + 1.f / 24) * r + 1.f / 6) * r + 0.5f;
  series = series * r * r + r;
  const Integers power = (Integers)shifted - (Integers)rounder, half = power >> 1;
  const Vector whole =
      (series + 1) * (Vector)((half + 127) << 23) * (Vector)((power - half + 127) << 23);
  return less ? (n == ZERO ? series : whole - 1) : whole;
}

// By x = 2^n m, with m near 1, and the series of log m = 2 atanh((m - 1) / (m + 1)).
INLINE Vector logarithm(Vector x) {
  const Integers tiny = x < all(1e-30f), bits = (Integers)(tiny ? x * 0x1p64f : x) - 0x3f3504f3;
  const Vector n = __builtin_convertvector((bits >> 23) - (tiny & 64), Vector);
  const Vector m = (Vector)((bits & 0x7fffff) + 0x3f3504f3), s = (m - 1) / (m + 1), z = s * s;
  const Vector series = (((z * (2.f / 9) + 2.f / 7) * z + 2.f / 5) * z + 2.f / 3) * z * s + 2 * s;
  const Vector finite = n * 0.693147181f + series, invalid = all(__builtin_nanf(""));
  return x > ZERO ? (x == all(INFINITE) ? x : finite) : (x == ZERO ? all(-INFINITE) : invalid);
}

INLINE Vector log_of_one_plus(Vector x) {
  const Vector sum = x + 1;
  return (sum == ONE) | (x == all(INFINITE)) ? x : logarithm(sum) * (x / (sum - 1));
}

INLINE Vector logistic(Vector x) { return 1 / (1 + exponential(-x)); }

INLINE Vector hyperbolic_tangent(Vector x) {
  const Vector e = exponential(2 * below(absolute(x), all(10)), 1), y = e / (e + 2);
  return x < ZERO ? -y : y;
}

typedef void Loop(float* out, const float* const* in, const int64_t* steps, int64_t count);

// Operands are dense, or one number with a stride of 0. The last entries go through a padded copy.
static __attribute__((noinline)) void entrywise(const Instruction& op, Loop loop) {
  const int64_t count = op.sizes[0] / LANES, done = count * LANES, left = op.sizes[0] - done;
  const float* in[4];
  int64_t steps[4];
  Vector spare[5] = {};
  for (int i = 0; i < 4; ++i) {
    const Operand& x = op.operands[i + 1];
    steps[i] = x.strides[0] * LANES, in[i] = steps[i] ? x.data : (float*)&spare[i];
    if (x.data && !steps[i]) spare[i] = all(*x.data);
  }
  loop(op.operands[0].data, in, steps, count);
  if (!left) return;
  for (int i = 0; i < 4; ++i) {
    if (steps[i]) memcpy(&spare[i], in[i] + done, 4 * left);
    in[i] = (float*)&spare[i];
  }
  loop((float*)&spare[4], in, steps, 1);
  memcpy(op.operands[0].data + done, &spare[4], 4 * left);
}

#define FORMULA(name, value)                                                                    \
  extern "C" void formula_##name(const Instruction& op) {                                       \
    entrywise(op, [](float* out, const float* const* in, const int64_t* steps, int64_t count) { \
      const float *pa = in[0], *pb = in[1], *pc = in[2], *pd = in[3];                           \
      const int64_t sa = steps[0], sb = steps[1], sc = steps[2], sd = steps[3];                 \
      for (; count--; out += LANES, pa += sa, pb += sb, pc += sc, pd += sd) {                   \
        const Vector a = VECTOR(pa), b = VECTOR(pb), c = VECTOR(pc), d = VECTOR(pd);            \
        VECTOR(out) = value;                                                                    \
      }                                                                                         \
    });                                                                                         \
  }

FORMULA(add, a + c * b)
FORMULA(sub, a - c * b)
FORMULA(rsub, b - c * a)
FORMULA(mul, a * b)
FORMULA(div, a / b)
FORMULA(neg, -a)
FORMULA(reciprocal, 1 / a)
FORMULA(addcmul, a + d * b * c)
FORMULA(lerp, c < all(0.5f) ? a + c * (b - a) : b - (1 - c) * (b - a))
FORMULA(abs, absolute(a))
FORMULA(sgn, truth(a > ZERO) - truth(a < ZERO))
FORMULA(sqrt, root(a))
FORMULA(exp, exponential(a))
FORMULA(expm1, exponential(a, 1))
FORMULA(log, logarithm(a))
FORMULA(log1p, log_of_one_plus(a))
FORMULA(tanh, hyperbolic_tangent(a))
FORMULA(tanh_backward, a * (1 - b * b))
FORMULA(sigmoid, logistic(a))
FORMULA(sigmoid_backward, a * b * (1 - b))
FORMULA(silu, a * logistic(a))
FORMULA(silu_backward, a * logistic(b) * (1 + b * (1 - logistic(b))))
FORMULA(softplus, a * b > c ? a : log_of_one_plus(exponential(a * b)) / b)
FORMULA(softplus_backward, b * c > d ? a : a * logistic(b * c))
FORMULA(relu, above(a, ZERO))
FORMULA(threshold_backward, b <= c ? ZERO : a)
FORMULA(clamp, smaller(larger(a, b), c))
FORMULA(maximum, larger(a, b))
FORMULA(minimum, smaller(a, b))
FORMULA(where, a != ZERO ? b : c)
FORMULA(masked_fill, b != ZERO ? c : a)
FORMULA(eq, truth(a == b))
FORMULA(lt, truth(a < b))
FORMULA(le, truth(a <= b))
FORMULA(gt, truth(a > b))
FORMULA(ge, truth(a >= b))
FORMULA(logical_and, truth((a != ZERO) & (b != ZERO)))
FORMULA(bitwise_or, truth((a != ZERO) | (b != ZERO)))
FORMULA(bitwise_not, truth(a == ZERO))

// Operands: a parameter, its two moments, its gradient, the count of steps and the learning rate.
extern "C" void adam(const Instruction& op) {
  const double beta1 = op.numbers[0], beta2 = op.numbers[1], count = *op.operands[4].data;
  const float size = *op.operands[5].data / (1 - __builtin_pow(beta1, count));
  const float correction = 1 / __builtin_sqrt(1 - __builtin_pow(beta2, count));
  const float rate1 = 1 - beta1, rate2 = 1 - beta2, keep2 = beta2, epsilon = op.numbers[2];
  auto descend = [=](float* parameter, float* mean, float* square, const float* gradient) {
    const Vector g = VECTOR(gradient), m = VECTOR(mean) + rate1 * (g - VECTOR(mean));
    const Vector v = keep2 * VECTOR(square) + rate2 * g * g;
    VECTOR(mean) = m, VECTOR(square) = v;
    VECTOR(parameter) -= size * m / (root(v) * correction + epsilon);
  };
  float *p = op.operands[0].data, *m = op.operands[1].data, *v = op.operands[2].data;
  const float* g = op.operands[3].data;
  const int64_t done = op.sizes[0] / LANES * LANES, left = op.sizes[0] - done;
  in_pieces(done, 1 << 13, done >= 1 << 16, [=](int64_t i, int64_t end) {
    for (; i < end; i += LANES) descend(p + i, m + i, v + i, g + i);
  });
  if (!left) return;
  float spare[4][LANES] = {};
  for (int i = 0; i < 4; ++i) memcpy(&spare[i], op.operands[i].data + done, 4 * left);
  descend(spare[0], spare[1], spare[2], spare[3]);
  for (int i = 0; i < 3; ++i) memcpy(op.operands[i].data + done, &spare[i], 4 * left);
}
