// Part of product.h: one row at a time, over the terms that are not zero.

// A row of STRIP results is in registers, and TERMS by STRIP weights are in the first cache.
constexpr int64_t VECTORS = 8, STRIP = VECTORS * LANES, TERMS = 64, BAND = 256, FEW_TERMS = 32;

// For each row, a bit for each of its terms that is not zero.
void find_terms(const Pass& p, bool sparse, uint64_t* marks) {
  int64_t i = 0;
  if (sparse && p.x.across == 1 && p.depth == TERMS) {
    Integers bits;
    for (int lane = 0; lane < LANES; ++lane) bits[lane] = 1 << lane;
    for (; i < p.rows; ++i) {
      Integers halves[2] = {};
      for (int k = 0; k < TERMS; k += LANES)
        halves[k / 32] |= (VECTOR(p.x.at(i, 0) + k) != Vector{}) & (bits << k % 32);
      uint32_t low = 0, high = 0;
      for (int lane = 0; lane < LANES; ++lane) low |= halves[0][lane], high |= halves[1][lane];
      marks[i] = uint64_t(high) << 32 | low;
    }
  } else if (sparse && p.x.down == 1) {
    const int64_t count = p.rows / LANES;
    Integers halves[2][BAND / LANES] = {};
    for (int64_t k = 0; k < p.depth; ++k)
      for (int64_t v = 0; v < count; ++v)
        halves[k / 32][v] |= (VECTOR(p.x.at(0, k) + v * LANES) != Vector{}) & int32_t(1u << k % 32);
    for (; i < count * LANES; ++i)
      marks[i] = uint64_t(halves[1][i / LANES][i % LANES]) << 32 |
                 uint32_t(halves[0][i / LANES][i % LANES]);
  }
  for (; i < p.rows; ++i) marks[i] = ~uint64_t(0) >> (TERMS - p.depth);
}

void marked_terms(const Pass p, const float* panel, const uint64_t* marks) {
  const Vector zero = {};
  for (int64_t i = 0; i < p.rows; ++i) {
    Vector sum[VECTORS] = {};
    if (p.start.data)
      for (int v = 0; v < VECTORS; ++v) sum[v] = VECTOR(p.start.at(i, 0) + v * LANES);
    const float* x = p.x.at(i, 0);
    for (uint64_t left = marks[i]; left; left &= left - 1) {
      const int64_t k = __builtin_ctzll(left);
      const float factor = x[k * p.x.across], *weights = panel + k * STRIP;
      for (int v = 0; v < VECTORS; ++v) sum[v] += factor * VECTOR(weights + v * LANES);
    }
    if (p.relu)
      for (int v = 0; v < VECTORS; ++v) sum[v] = sum[v] <= zero ? zero : sum[v];
    if (p.gate.data)
      for (int v = 0; v < VECTORS; ++v)
        sum[v] = VECTOR(p.gate.at(i, 0) + v * LANES) <= zero ? zero : sum[v];
    for (int v = 0; v < VECTORS; ++v) VECTOR(p.out.at(i, 0) + v * LANES) = sum[v];
  }
}

void by_rows(const Pass& whole, bool sparse) {
  const bool large = whole.rows * whole.columns * whole.depth >= WORTH_THREADS;
  const int64_t piece = (whole.rows + threads * LANES - 1) / (threads * LANES) * LANES;
  in_pieces(whole.rows, least(piece, BAND), large, [&](int64_t first, int64_t end) {
    alignas(64) float panel[TERMS * STRIP];
    uint64_t marks[BAND];
    for (int64_t i = first; i < end; i += BAND)
      for (int64_t k = 0; k < whole.depth; k += TERMS)
        for (int64_t j = 0; j < whole.columns; j += STRIP) {
          const Pass p = whole.part(i, least(BAND, end - i), j, STRIP, k, TERMS);
          if (!j) find_terms(p, sparse, marks);
          pack<STRIP>(p, panel);
          marked_terms(p, panel, marks);
        }
  });
}
