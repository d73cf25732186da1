// A batched layer for compiled steps: x @ weight, then a bias, a ReLU or a ReLU's slope.
//
// At a learner's sizes BLAS spends much of its time copying, on narrow outputs above all, and the
// bias and the ReLU are each another pass. Here a tile of the result stays in registers throughout.
// Each entry is summed in one order, whatever the number of threads.

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

namespace {

using torch::stable::Tensor;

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

struct Matrix {
  float* data = nullptr;
  int64_t apart = 0, down = 0, across = 0;

  Matrix() = default;
  explicit Matrix(const Tensor& x) : data(static_cast<float*>(x.data_ptr())) {
    const auto strides = x.strides();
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
#pragma GCC unroll 6
  for (int r = 0; r < ROWS; ++r)
#pragma GCC unroll 2
    for (int v = 0; v < VECTORS; ++v) {
      if (r >= rows) continue;
      const int64_t column = j + v * LANES, left = columns - v * LANES;
      Vector y = sum[r][v], zero = {};
      if (start.data) y += start.load(i + r, column, left);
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

const float* pack(const Matrix& weight, int64_t depth, int64_t columns) {
  struct alignas(64) Row { float entries[WIDTH]; };
  thread_local std::vector<Row> store;
  store.resize(std::max<size_t>(store.size(), depth * ((columns + WIDTH - 1) / WIDTH)));
  Row* row = store.data();
  for (int64_t j = 0; j < columns; j += WIDTH)
    for (int64_t k = 0; k < depth; ++k, ++row) {
      const float* from = weight.at(k, j);
      if (j + WIDTH > columns) {
        *row = {};
        for (int64_t c = 0; c < columns - j; ++c) row->entries[c] = from[c * weight.across];
      } else if (weight.across == 1) std::memcpy(row, from, sizeof(Row));
      else for (int64_t c = 0; c < WIDTH; ++c) row->entries[c] = from[c * weight.across];
    }
  return store.data()->entries;
}

// A single column, such as a critic's output or its gradient, would fill one lane of each vector.
void column(const Pass& p, const float* weights) {
  float* out = p.out.data;
  if (p.x.across == 1) {
    for (int64_t i = 0; i < p.rows; ++i) {
      const float* x = p.x.at(i, 0);
      float sum = p.start.data ? *p.start.at(i, 0) : 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t k = 0; k < p.depth; ++k) sum += x[k] * weights[k];
      out[i] = sum;
    }
    return;
  }
  for (int64_t i = 0; i < p.rows; ++i) out[i] = p.start.data ? *p.start.at(i, 0) : 0;
  for (int64_t k = 0; k < p.depth; ++k) {
    const float *x = p.x.at(0, k), weight = weights[k];
#pragma omp simd
    for (int64_t i = 0; i < p.rows; ++i) out[i] += x[i] * weight;
  }
}

Tensor empty(int64_t members, int64_t rows, int64_t columns) {
  const int64_t sizes[] = {members, rows, columns}, strides[] = {rows * columns, columns, 1};
  AtenTensorHandle handle;
  TORCH_ERROR_CODE_CHECK(aoti_torch_empty_strided(
      3, sizes, strides, aoti_torch_dtype_float32(), aoti_torch_device_type_cpu(), 0, &handle));
  return Tensor(handle);
}

// [M, n, k] times [M, k, m], with a bias of [M, 1, m], and zeros where the gate is not positive.
Tensor layer(Tensor x, Tensor weight, std::optional<Tensor> bias, std::optional<Tensor> gate,
             bool relu) {
  const auto sizes = x.sizes();
  const int64_t members = sizes[0], rows = sizes[1], terms = sizes[2], columns = weight.size(2);
  Tensor out = empty(members, rows, columns);
  const Matrix left(x), right(weight), result(out), gates = gate ? Matrix(*gate) : Matrix();
  Matrix biases = bias ? Matrix(*bias) : Matrix();
  biases.down = 0;
  const bool single = columns == 1 && right.down == 1 && (left.across == 1 || left.down == 1);
  for (int64_t member = 0; member < members; ++member)
    for (int64_t k = 0; k < terms; k += DEPTH) {
      const bool last = k + DEPTH >= terms;
      const Pass pass{left.from(member, 0, k), (k ? result : biases).from(member),
                      last ? gates.from(member) : Matrix(), result.from(member),
                      last && relu, rows, columns, std::min(DEPTH, terms - k)};
      if (single && !relu && !gate) {
        column(pass, right.from(member, k).data);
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
  return out;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(orlbook, CPU, library) { library.impl("layer", TORCH_BOX(&layer)); }
