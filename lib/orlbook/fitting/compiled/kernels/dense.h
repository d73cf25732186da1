// Part of product.h: every term, for several rows at a time.

// A tile is ROWS by WIDTH. A pass takes so many terms and columns that its weights stay in the
// cache.
constexpr int64_t ROWS = 6, WIDTH = 2 * LANES, DEPTH = 256, COLUMNS = 256;

// `panel` holds WIDTH columns of the weights, row after row. A WHOLE tile overhangs no edge.
template <int VECTORS, bool WHOLE>
inline void tile(const Pass& p, const float* panel, int64_t i, int64_t j) {
  const int64_t rows = WHOLE ? ROWS : least(ROWS, p.rows - i);
  const int64_t columns = WHOLE ? WIDTH : p.columns - j, step = p.x.across;
  const float* x[ROWS];
  Vector sum[ROWS][VECTORS] = {};
  for (int r = 0; r < ROWS; ++r) x[r] = p.x.at(i + least(r, rows - 1), 0);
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
      if (relu) y = y <= zero ? zero : y;
      if (gate.data) y = gate.load(i + r, column, left) <= zero ? zero : y;
      float* place = out.at(i + r, column);
      if (left >= LANES)
        *reinterpret_cast<Vector*>(place) = y;
      else
        for (int64_t lane = 0; lane < left; ++lane) place[lane] = y[lane];
    }
}

void strip(const Pass& p, const float* panels, int64_t i) {
  for (int64_t j = 0; j < p.columns; j += WIDTH) {
    const float* panel = panels + j * p.depth;
    if (i + ROWS <= p.rows && j + WIDTH <= p.columns)
      tile<2, true>(p, panel, i, j);
    else if (j + LANES < p.columns)
      tile<2, false>(p, panel, i, j);
    else
      tile<1, false>(p, panel, i, j);
  }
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

void by_tiles(const Pass& whole) {
  alignas(64) static thread_local float store[DEPTH * COLUMNS];
  float* const panels = store;
  const bool single = whole.columns == 1 && whole.weight.down == 1 && whole.out.down == 1 &&
                      !whole.relu && !whole.gate.data;
  for (int64_t j = 0; j < whole.columns; j += COLUMNS)
    for (int64_t k = 0; k < whole.depth; k += DEPTH) {
      const Pass p = whole.part(0, whole.rows, j, COLUMNS, k, DEPTH);
      if (single && p.x.across == 1 && p.depth % LANES == 0)
        column_by_rows(p, p.weight.data);
      else if (single && p.x.down == 1 && p.rows % LANES == 0)
        column_by_terms(p, p.weight.data);
      else {
        pack<WIDTH>(p, panels);
        in_pieces(p.rows, 2 * ROWS, p.rows * p.columns * p.depth >= WORTH_THREADS,
                  [&](int64_t i, int64_t end) {
                    for (; i < end; i += ROWS) strip(p, panels, i);
                  });
      }
    }
}
