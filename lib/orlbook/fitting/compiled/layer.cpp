// A batched layer for compiled steps: x @ weight, then a bias, a ReLU or a ReLU's slope.
//
// At a learner's sizes BLAS spends much of its time copying, on narrow outputs above all, and the
// bias and the ReLU are each another pass. Here a tile of the result stays in registers throughout.
// LayerNorm and its gradient, which stand between two layers, are here too.
// Each entry is summed in one order, whatever the number of threads.

#include <torch/csrc/inductor/aoti_torch/c/shim.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr int64_t LANES = 16;
#elif defined(__AVX__)
constexpr int64_t LANES = 8;
#else
constexpr int64_t LANES = 4;
#endif
// A tile is ROWS by WIDTH, and takes DEPTH terms at a time so that its operands stay in the cache.
constexpr int64_t ROWS = 6, WIDTH = 2 * LANES, DEPTH = 256;
constexpr int64_t WORTH_THREADS = 1 << 22;
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));

struct Matrix {
  float* data = nullptr;
  int64_t apart = 0, down = 0, across = 0;

  Matrix() = default;
  explicit Matrix(AtenTensorHandle x) {
    int64_t* strides;
    aoti_torch_get_data_ptr(x, reinterpret_cast<void**>(&data));
    aoti_torch_get_strides(x, &strides);
    apart = strides[0], down = strides[1], across = strides[2];
  }
  float* at(int64_t i, int64_t j) const { return data + i * down + j * across; }
  Matrix from(int64_t member, int64_t i = 0, int64_t j = 0) const {
    Matrix part = *this;
    if (data) part.data = at(i, j) + member * apart;
    return part;
  }

  // Up to LANES entries of a row, and then zeros.
  Vector load(int64_t i, int64_t j, int64_t count) const {
    if (count >= LANES && across == 1) return *reinterpret_cast<Vector*>(at(i, j));
    Vector v = {};
    for (int64_t lane = 0; lane < std::min(count, LANES); ++lane) v[lane] = *at(i, j + lane);
    return v;
  }
};

// One pass over `depth` of the terms. It adds to `start`, and the last pass applies the rest.
struct Pass {
  Matrix x, start, gate, out;
  bool relu;
  int64_t rows, columns, depth;
};

// `panel` holds WIDTH columns of the weights, row after row. A WHOLE tile overhangs no edge.
template <int VECTORS, bool WHOLE>
inline void tile(const Pass& p, const float* panel, int64_t i, int64_t j) {
  const int64_t rows = WHOLE ? ROWS : std::min(ROWS, p.rows - i);
  const int64_t columns = WHOLE ? WIDTH : p.columns - j, step = p.x.across;
  const float* x[ROWS];
  Vector sum[ROWS][VECTORS] = {};
  for (int r = 0; r < ROWS; ++r) x[r] = p.x.at(i + std::min<int64_t>(r, rows - 1), 0);
#pragma GCC unroll 4
  for (int64_t k = 0; k < p.depth; ++k) {
    const Vector* weights = reinterpret_cast<const Vector*>(panel + k * WIDTH);
    for (int r = 0; r < ROWS; ++r)
      for (int v = 0; v < VECTORS; ++v) sum[r][v] += x[r][k * step] * weights[v];
  }
  const Matrix start = p.start, gate = p.gate, out = p.out;
  const bool relu = p.relu;
  Vector bias[VECTORS] = {};  // at an edge it is slow to load, and every row has the same
  for (int v = 0; v < VECTORS && !WHOLE && start.data; ++v)
    bias[v] = start.load(i, j + v * LANES, columns - v * LANES);
#pragma GCC unroll 6
  for (int r = 0; r < ROWS; ++r)
#pragma GCC unroll 2
    for (int v = 0; v < VECTORS; ++v) {
      if (r >= rows) continue;
      const int64_t column = j + v * LANES, left = columns - v * LANES;
      Vector y = sum[r][v], zero = {};
      if (start.data) y += WHOLE || start.down ? start.load(i + r, column, left) : bias[v];
      if (relu) y = y <= zero ? zero : y;  // so written, NaN stays NaN
      if (gate.data) y = gate.load(i + r, column, left) <= zero ? zero : y;
      float* place = out.at(i + r, column);
      if (left >= LANES) *reinterpret_cast<Vector*>(place) = y;
      else for (int64_t lane = 0; lane < left; ++lane) place[lane] = y[lane];
    }
}

void strip(const Pass& p, const float* panels, int64_t i) {
  for (int64_t j = 0; j < p.columns; j += WIDTH) {
    const float* panel = panels + j * p.depth;
    if (i + ROWS <= p.rows && j + WIDTH <= p.columns) tile<2, true>(p, panel, i, j);
    else if (j + LANES < p.columns) tile<2, false>(p, panel, i, j);
    else tile<1, false>(p, panel, i, j);
  }
}

// Into panels. It reads in the order of memory, since what it reads is seldom in the cache.
const float* pack(const Matrix& weight, int64_t depth, int64_t columns) {
  struct alignas(64) Row { float entries[WIDTH]; };
  thread_local std::vector<Row> store;
  const int64_t whole = columns / WIDTH, panels = (columns + WIDTH - 1) / WIDTH;
  store.resize(std::max<size_t>(store.size(), depth * panels));
  Row* rows = store.data();
  std::fill(rows + whole * depth, rows + panels * depth, Row{});
  int64_t done = 0;
  if (weight.across == 1) {
    for (int64_t k = 0; k < depth; ++k)
      for (int64_t panel = 0; panel < whole; ++panel)
        std::memcpy(rows + panel * depth + k, weight.at(k, panel * WIDTH), sizeof(Row));
    done = whole * WIDTH;
  }
  const int64_t down = weight.down;
  for (; down == 1 && depth % 4 == 0 && done + 4 <= columns; done += 4) {
    float* from = weight.at(0, done);
    Row* panel = rows + done / WIDTH * depth;
    for (int64_t k = 0, next = weight.across, j = done % WIDTH; k < depth; k += 4, from += 4) {
      const Four a = *(Four*)from, b = *(Four*)(from + next);
      const Four c = *(Four*)(from + 2 * next), d = *(Four*)(from + 3 * next);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i)
        *(Four*)(panel[k + i].entries + j) = Four{a[i], b[i], c[i], d[i]};
    }
  }
  for (int64_t j = done; j < columns; ++j) {
    const float* from = weight.at(0, j);
    Row* panel = rows + j / WIDTH * depth;
#pragma GCC unroll 8
    for (int64_t k = 0; k < depth; ++k) panel[k].entries[j % WIDTH] = from[k * down];
  }
  return rows->entries;
}

inline float total(Vector sum) {
  Four quarter = {};
#pragma GCC unroll 4
  for (int64_t lane = 0; lane < LANES; lane += 4)
    quarter += Four{sum[lane], sum[lane + 1], sum[lane + 2], sum[lane + 3]};
  return (quarter[0] + quarter[2]) + (quarter[1] + quarter[3]);
}

// A single column, such as a critic's output or its gradient, would fill one lane of each vector.
// These two run along whichever axis of x is dense, which must hold whole vectors.
void column_by_rows(const Pass& p, const float* weights) {
  for (int64_t i = 0; i < p.rows; ++i) {
    const Vector* x = reinterpret_cast<const Vector*>(p.x.at(i, 0));
    Vector sum = {};
    for (int64_t k = 0; k < p.depth / LANES; ++k)
      sum += x[k] * reinterpret_cast<const Vector*>(weights)[k];
    p.out.data[i] = (p.start.data ? *p.start.at(i, 0) : 0) + total(sum);
  }
}

void column_by_terms(const Pass& p, const float* weights) {
  for (int64_t i = 0; i < p.rows; ++i) p.out.data[i] = p.start.data ? *p.start.at(i, 0) : 0;
  Vector* out = reinterpret_cast<Vector*>(p.out.data);
  for (int64_t k = 0, count = p.rows / LANES; k < p.depth; ++k) {
    const Vector* x = reinterpret_cast<const Vector*>(p.x.at(0, k));
    const float weight = weights[k];
    for (int64_t i = 0; i < count; ++i) out[i] += x[i] * weight;
  }
}

// LayerNorm's y = (x - mean) / spread; or, given the gradient g of y, that of x. Each stage takes
// several rows, whose sums then do not wait for each other. Its unit T is a Vector or a float.
template <typename T>
void standardize(Matrix x, Matrix g, Matrix out, int64_t rows, int64_t width, float eps, bool relu) {
  constexpr int64_t step = sizeof(T) / sizeof(float), group = 8;
  auto in = [](const Matrix& m, int64_t i, int64_t j) {
    T value;
    std::memcpy(&value, m.at(i, j), sizeof(T));
    return value;
  };
  auto mean_of = [&](auto term) {
    T sum = {};
    for (int64_t j = 0; j < width; j += step) sum += term(j);
    if constexpr (step > 1) return total(sum) / width;
    else return sum / width;
  };
  for (int64_t first = 0; first < rows; first += group) {
    float mean[group], scale[group], level[group], slope[group];
    const int64_t count = std::min(group, rows - first);
    auto each = [&](auto work) { for (int64_t r = 0; r < count; ++r) work(r, first + r); };
    each([&](int64_t r, int64_t i) { mean[r] = mean_of([&](int64_t j) { return in(x, i, j); }); });
    each([&](int64_t r, int64_t i) {
      auto square = [&](int64_t j) { const T gap = in(x, i, j) - mean[r]; return gap * gap; };
      scale[r] = 1 / std::sqrt(mean_of(square) + eps);
    });
    auto y = [&](int64_t r, int64_t j) -> T { return (in(x, first + r, j) - mean[r]) * scale[r]; };
    if (g.data) each([&](int64_t r, int64_t i) {
      level[r] = mean_of([&](int64_t j) { return in(g, i, j); });
      slope[r] = mean_of([&](int64_t j) { return in(g, i, j) * y(r, j); });
    });
    each([&](int64_t r, int64_t i) {
      for (int64_t j = 0; j < width; j += step) {
        T value = y(r, j), zero = {};
        if (g.data) value = (in(g, i, j) - level[r] - value * slope[r]) * scale[r];
        else if (relu) value = value <= zero ? zero : value;
        std::memcpy(out.at(i, j), &value, sizeof(T));
      }
    });
  }
}

AOTITorchError allocate(int64_t members, int64_t rows, int64_t columns, AtenTensorHandle* out) {
  const int64_t sizes[] = {members, rows, columns}, strides[] = {rows * columns, columns, 1};
  const int32_t type = aoti_torch_dtype_float32(), device = aoti_torch_device_type_cpu();
  return aoti_torch_empty_strided(3, sizes, strides, type, device, 0, out);
}

}  // namespace

// LayerNorm over the last axis of [M, n, k], with no gain or shift; or its gradient.
extern "C" AOTITorchError aoti_torch_cpu_layer_norm(AtenTensorHandle x, AtenTensorHandle* gradient,
                                                    double eps, int32_t relu,
                                                    AtenTensorHandle* out) {
  int64_t* shape;
  aoti_torch_get_sizes(x, &shape);
  if (auto error = allocate(shape[0], shape[1], shape[2], out)) return error;
  const Matrix values(x), g = gradient ? Matrix(*gradient) : Matrix(), result(*out);
  const bool dense = shape[2] % LANES == 0 && values.across == 1 && (!gradient || g.across == 1);
  for (int64_t member = 0; member < shape[0]; ++member)
    (dense ? standardize<Vector> : standardize<float>)(
        values.from(member), g.from(member), result.from(member), shape[1], shape[2], eps, relu);
  return AOTI_TORCH_SUCCESS;
}

// [M, n, k] times [M, k, m], with a bias of [M, 1, m], and zeros where the gate is not positive.
extern "C" AOTITorchError aoti_torch_cpu_layer(AtenTensorHandle x, AtenTensorHandle weight,
                                               AtenTensorHandle* bias, AtenTensorHandle* gate,
                                               int32_t relu, AtenTensorHandle* out) {
  int64_t *shape, columns;
  aoti_torch_get_sizes(x, &shape);
  aoti_torch_get_size(weight, 2, &columns);
  const int64_t members = shape[0], rows = shape[1], terms = shape[2];
  if (auto error = allocate(members, rows, columns, out)) return error;
  const Matrix left(x), right(weight), result(*out), gates = gate ? Matrix(*gate) : Matrix();
  Matrix biases = bias ? Matrix(*bias) : Matrix();
  biases.down = 0;
  const bool single = columns == 1 && right.down == 1 && !relu && !gate;
  const bool by_rows = left.across == 1 && terms % LANES == 0;
  const bool by_terms = left.down == 1 && rows % LANES == 0;
  for (int64_t member = 0; member < members; ++member)
    for (int64_t k = 0; k < terms; k += DEPTH) {
      const bool last = k + DEPTH >= terms;
      const Pass pass{left.from(member, 0, k), (k ? result : biases).from(member),
                      last ? gates.from(member) : Matrix(), result.from(member),
                      last && relu, rows, columns, std::min(DEPTH, terms - k)};
      if (single && (by_rows || by_terms)) {
        (by_rows ? column_by_rows : column_by_terms)(pass, right.from(member, k).data);
        continue;
      }
      const float* panels = pack(right.from(member, k), pass.depth, columns);
      if (rows * columns * pass.depth < WORTH_THREADS) {
        for (int64_t i = 0; i < rows; i += ROWS) strip(pass, panels, i);
      } else {
#pragma omp parallel for
        for (int64_t i = 0; i < rows; i += ROWS) strip(pass, panels, i);
      }
    }
  return AOTI_TORCH_SUCCESS;
}
