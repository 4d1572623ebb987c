"""The C++ with which every program starts: how a block's threads sweep their tile of a pass.

Generated code supplies what happens at each element. Every thread of a block calls a sweep
together, and one that uses the scratch memory ends with a barrier, so that the next may use it at
once. Matrices are dense and row-major. Nothing is included, so NVRTC needs no headers.
"""

from arraynet.compiler.cuda.tiling import SCRATCH_BYTES, THREADS

# The types have NumPy's names.
_TYPES = """
#define INLINE __device__ __forceinline__

typedef signed char int8;
typedef short int16;
typedef int int32;
typedef long long int64;
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned int uint32;
typedef unsigned long long uint64;
typedef float float32;
typedef double float64;

// Only feeds hold these two.
struct float16 {
  uint16 bits;
  INLINE operator float() const {
    const int size = bits & 0x7FFF, widened = (size << 13) + ((127 - 15) << 23);
    const float normal = __int_as_float(size > 0x7BFF ? widened | 0x7F800000 : widened);
    const float value = size < 0x400 ? size / 16777216.0f : normal;
    return bits > 0x7FFF ? -value : value;
  }
};

struct bfloat16 {
  uint16 bits;
  INLINE operator float() const { return __int_as_float(int(uint32(bits) << 16)); }
};

INLINE float infinity() { return __int_as_float(0x7F800000); }

template <class T> INLINE T least(T a, T b) { return b < a ? b : a; }
"""

_BLOCK = """
struct alignas(16) Scratch {
  char bytes[SCRATCH_BYTES];
};
__shared__ Scratch scratch;

struct Control {
  int64 step, not_finite, out_of_range;
  INLINE bool faulted() const { return not_finite | out_of_range; }
};

// Where one run finds the array of a feed.
struct Feed {
  const char* array;
  int64 row_bytes, last_row, start, rows_per_step;
  const uint32* order;

  INLINE const char* row(int64 step, int r) const {
    const int64 position = least(start + rows_per_step * step + r, last_row);
    return array + (order ? least(int64(order[position]), last_row) : position) * row_bytes;
  }
};

// The row that `index` names among `count`, or else -1.
INLINE int checked_row(int64 index, int count, Control* control) {
  if (index >= -count && index < count) return index < 0 ? index + count : index;
  control->out_of_range = 1;
  return -1;
}

// A block's part of a ROWS x COLUMNS domain, and its piece of the terms of each sum.
template <int ROWS_, int COLUMNS_, int HEIGHT_, int WIDTH_, int PIECES_>
struct Tile {
  static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, HEIGHT = HEIGHT_, WIDTH = WIDTH_;
  static constexpr int PIECES = PIECES_;
  static constexpr unsigned DOWN = (ROWS + HEIGHT - 1) / HEIGHT;
  static constexpr unsigned ACROSS = (COLUMNS + WIDTH - 1) / WIDTH;
  int top, left, bottom, right, piece;

  INLINE explicit Tile(unsigned block)
      : top(block / ACROSS % DOWN * HEIGHT),
        left(block % ACROSS * WIDTH),
        bottom(least(top + HEIGHT, int(ROWS))),
        right(least(left + WIDTH, int(COLUMNS))),
        piece(PIECES > 1 ? block / (ACROSS * DOWN) : 0) {}

  INLINE int first_of(int terms) const { return piece * ((terms + PIECES - 1) / PIECES); }
  INLINE int stop_of(int terms) const {
    return least(first_of(terms) + (terms + PIECES - 1) / PIECES, terms);
  }
};
"""

_ELEMENTS = """
// Calls `use(r, c, load(r, c))` at the positions first, first + STRIDE... that `locate` accepts.
// The compiler may not move a load above a store, so BATCH loads are asked for before any use.
template <int BATCH, int STRIDE, class Locate, class Load, class Use>
INLINE void in_batches(int first, int stop, Locate locate, Load load, Use use) {
#pragma unroll 1
  for (; first < stop; first += BATCH * STRIDE) {
    decltype(load(0, 0)) loaded[BATCH];
    int r, c;
#pragma unroll
    for (int i = 0; i < BATCH; ++i)
      if (first + i * STRIDE < stop && locate(first + i * STRIDE, r, c)) loaded[i] = load(r, c);
#pragma unroll
    for (int i = 0; i < BATCH; ++i)
      if (first + i * STRIDE < stop && locate(first + i * STRIDE, r, c)) use(r, c, loaded[i]);
  }
}

template <int BATCH, class T, class Load, class Use>
INLINE void each_element(T tile, Load load, Use use) {
  auto locate = [&](unsigned position, int& r, int& c) {
    r = tile.top + position / T::WIDTH;
    c = tile.left + position % T::WIDTH;
    return r < T::ROWS && c < T::COLUMNS;
  };
  in_batches<BATCH, THREADS>(threadIdx.x, T::HEIGHT * T::WIDTH, locate, load, use);
}
"""

_REDUCTION = """
// Joins the totals of LANES threads that stand STRIDE apart. Lane 0 gets the result.
template <int LANES, int STRIDE, class Totals, class Join>
INLINE Totals join_lanes(Totals totals, int lane, Join join) {
  static_assert(LANES == 1 || THREADS * sizeof(Totals) <= SCRATCH_BYTES, "too many totals");
  constexpr int HEADS = LANES > 64 ? 16 : LANES > 8 ? 8 : LANES;
  if (LANES == 1) return totals;
  Totals* own = reinterpret_cast<Totals*>(&scratch) + threadIdx.x;
  *own = totals;
  __syncthreads();
  if (LANES > HEADS) {
    if (lane < HEADS) {
      for (int i = HEADS; i < LANES; i += HEADS) totals = join(totals, own[i * STRIDE]);
      *own = totals;
    }
    __syncthreads();
  }
  if (lane == 0)
    for (int i = 1; i < HEADS; ++i) totals = join(totals, own[i * STRIDE]);
  __syncthreads();
  return totals;
}

// Reduces each GROUP rows of each column or, if GROUP is 0, each row. `use` gives an element's
// terms, and `store` takes the position of a result and its totals.
template <int BATCH, int GROUP, int LANES, class T, class Load, class Use, class Totals, class Join,
          class Store>
INLINE void reduce(T tile, Load load, Use use, Totals neutral, Join join, Store store) {
  constexpr int SLOTS = THREADS / LANES, TERMS = GROUP ? GROUP : T::COLUMNS;
  constexpr int DIVISOR = GROUP ? GROUP : 1, WIDTH = GROUP ? T::WIDTH : 1;
  constexpr int RESULTS_PER_ROW = GROUP ? T::COLUMNS : 1;
  // Either way, neighbouring threads read neighbouring columns.
  const int slot = GROUP ? threadIdx.x % SLOTS : threadIdx.x / LANES;
  const int lane = GROUP ? threadIdx.x / SLOTS : threadIdx.x % LANES;
#pragma unroll 1
  for (unsigned done = 0; done < T::HEIGHT / DIVISOR * WIDTH; done += SLOTS) {
    const int top = tile.top + (done + slot) / WIDTH * DIVISOR;
    const int left = tile.left + (done + slot) % WIDTH;
    const bool wanted = top < tile.bottom && left < tile.right;
    auto locate = [&](int term, int& r, int& c) {
      r = GROUP ? top + term : top;
      c = GROUP ? left : term;
      return true;
    };
    Totals totals = neutral;
    auto add = [&](int r, int c, decltype(load(0, 0)) in) { totals = join(totals, use(r, c, in)); };
    if (wanted)
      in_batches<BATCH, LANES>(tile.first_of(TERMS) + lane, tile.stop_of(TERMS), locate, load, add);
    totals = join_lanes<LANES, (GROUP ? SLOTS : 1)>(totals, lane, join);
    if (wanted && lane == 0)
      store((tile.piece * (T::ROWS / DIVISOR) + top / DIVISOR) * RESULTS_PER_ROW + left, totals);
  }
}
"""

_PRODUCT = """
INLINE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
INLINE double multiply_add(double a, double b, double c) { return fma(a, b, c); }

template <class Real>
struct alignas(16) Quad {
  Real terms[4];
};

// CHUNK terms of LINES rows of a product's left operand, or of as many columns of its right one,
// on their way through registers to shared memory. ALONG says that a line's terms are neighbours
// in global memory.
template <class Real, int LINES, int CHUNK, bool ALONG>
struct Panel {
  // The spare quad puts neighbouring lines in different banks.
  typedef Quad<Real> Shared[LINES][CHUNK / 4 + 1];
  static constexpr int SHARE = (LINES * CHUNK + THREADS - 1) / THREADS;
  Real held[SHARE];

  static INLINE bool locate(int i, int& line, int& term) {
    const unsigned position = threadIdx.x + i * THREADS;
    line = ALONG ? position / CHUNK : position % LINES;
    term = ALONG ? position % CHUNK : position / LINES;
    return LINES * CHUNK >= THREADS || position < LINES * CHUNK;
  }

  template <class Load>
  INLINE void fetch(Load load, int first_line, int stop_line, int first_term, int stop_term) {
#pragma unroll
    for (int i = 0; i < SHARE; ++i) {
      int line, term;
      const bool inside =
          locate(i, line, term) && first_line + line < stop_line && first_term + term < stop_term;
      held[i] = inside ? load(first_line + line, first_term + term) : Real(0);
    }
  }

  INLINE void share(Shared& shared) const {
#pragma unroll
    for (int i = 0; i < SHARE; ++i) {
      int line, term;
      if (locate(i, line, term)) shared[line][term / 4].terms[term % 4] = held[i];
    }
  }
};

// The tile of a product of DEPTH terms, in patches that DOWN x ACROSS threads share, each with
// TALL x WIDE sums in registers. `left(r, k)` and `right(c, k)` load the operands. Unless GROUP is
// 0, each GROUP rows meet DEPTH rows of their own on the right, so no patch straddles two groups.
template <int DEPTH, int GROUP, int CHUNK, int DOWN, int ACROSS, int TALL, int WIDE,
          bool LEFT_ALONG, bool RIGHT_ALONG, class T, class Left, class Right, class Real>
INLINE void product(T tile, Left left, Right right, Real* out) {
  typedef Panel<Real, DOWN * TALL, CHUNK, LEFT_ALONG> Rows;
  typedef Panel<Real, ACROSS * WIDE, CHUNK, RIGHT_ALONG> Columns;
  struct Shared {
    typename Rows::Shared rows;
    typename Columns::Shared columns;
  };
  static_assert(sizeof(Shared) <= SCRATCH_BYTES, "the panels do not fit");
  Shared& shared = reinterpret_cast<Shared&>(scratch);
  const int y = threadIdx.x / ACROSS, x = threadIdx.x % ACROSS;
  const int first = tile.first_of(DEPTH), stop = tile.stop_of(DEPTH);
  constexpr int BAND = GROUP && GROUP < T::HEIGHT ? GROUP : T::HEIGHT;
  static_assert(T::HEIGHT % BAND == 0 && GROUP % BAND == 0, "the tile cuts across groups");
  constexpr int PATCHES_DOWN = (BAND - 1) / (DOWN * TALL) + 1;
  constexpr int PATCHES_ACROSS = (T::WIDTH - 1) / (ACROSS * WIDE) + 1;
#pragma unroll 1
  for (int patch = 0; patch < T::HEIGHT / BAND * PATCHES_DOWN * PATCHES_ACROSS; ++patch) {
    const int band = tile.top + patch / (PATCHES_DOWN * PATCHES_ACROSS) * BAND;
    const int top = band + patch / PATCHES_ACROSS % PATCHES_DOWN * DOWN * TALL;
    const int bottom = least(band + BAND, tile.bottom);
    const int skipped = GROUP ? band / (GROUP ? GROUP : 1) * DEPTH : 0;
    if (top >= bottom) break;
    const int side = tile.left + patch % PATCHES_ACROSS * ACROSS * WIDE;
    Real sums[TALL][WIDE] = {};
    Rows rows;
    Columns columns;
    // Each round asks for the next chunk, and multiplies the last while that is on its way.
#pragma unroll 1
    for (int next = first; next < stop + CHUNK; next += CHUNK) {
      if (next < stop) {
        rows.fetch(left, top, bottom, next, stop);
        columns.fetch(right, side, tile.right, skipped + next, skipped + stop);
      }
      if (next > first) {
        const int quads = y < DOWN ? (least(CHUNK, stop - next + CHUNK) + 3) / 4 : 0;
#pragma unroll 2
        for (int q = 0; q < quads; ++q) {
          Quad<Real> a[TALL], b[WIDE];
#pragma unroll
          for (int i = 0; i < TALL; ++i) a[i] = shared.rows[y + i * DOWN][q];
#pragma unroll
          for (int j = 0; j < WIDE; ++j) b[j] = shared.columns[x + j * ACROSS][q];
#pragma unroll
          for (int n = 0; n < 4 * TALL * WIDE; ++n) {
            const int k = n / (TALL * WIDE), i = n / WIDE % TALL, j = n % WIDE;
            sums[i][j] = multiply_add(a[i].terms[k], b[j].terms[k], sums[i][j]);
          }
        }
        __syncthreads();
      }
      if (next < stop) {
        rows.share(shared.rows);
        columns.share(shared.columns);
        __syncthreads();
      }
    }
#pragma unroll
    for (int n = 0; n < TALL * WIDE; ++n) {
      const int r = top + y + n / WIDE * DOWN, c = side + x + n % WIDE * ACROSS;
      if (y < DOWN && r < bottom && c < tile.right)
        out[(tile.piece * T::ROWS + r) * T::COLUMNS + c] = sums[n / WIDE][n % WIDE];
    }
  }
}
"""

_SCATTER = """
// The tile of zeros plus each of COUNT rows of `values` where `index(i)` says. One thread adds all
// the terms of an element, in order, so that the sum is the same on every run.
template <int COUNT, class T, class Index, class Value>
INLINE void scatter(T tile, Index index, const Value* values, Value* out, Control* control) {
  constexpr int SLOTS = THREADS / T::WIDTH;
  struct Shared {
    Value sums[T::HEIGHT][T::WIDTH];
    int rows[THREADS];
    uint32 hits[THREADS / 32];
  };
  static_assert(sizeof(Shared) <= SCRATCH_BYTES, "the tile does not fit");
  Shared& shared = reinterpret_cast<Shared&>(scratch);
  const int own = threadIdx.x, slot = own / T::WIDTH, x = own % T::WIDTH, c = tile.left + x;
  const int height = slot < SLOTS && c < tile.right ? tile.bottom - tile.top : 0;
  for (int y = slot; y < height; y += SLOTS) shared.sums[y][x] = 0;
#pragma unroll 1
  for (int first = tile.first_of(COUNT); first < tile.stop_of(COUNT); first += THREADS) {
    if (own < THREADS / 32) shared.hits[own] = 0;
    __syncthreads();
    if (first + own < tile.stop_of(COUNT)) {
      const int r = checked_row(index(first + own), T::ROWS, control);
      shared.rows[own] = r - tile.top;
      if (r >= tile.top && r < tile.bottom) atomicOr(&shared.hits[own / 32], 1u << own % 32);
    }
    __syncthreads();
    for (int word = 0; height && word < THREADS / 32; ++word)
      for (uint32 hits = shared.hits[word]; hits; hits &= hits - 1) {
        const int i = word * 32 + __ffs(hits) - 1, y = shared.rows[i];
        if (y % SLOTS == slot) shared.sums[y][x] += values[(first + i) * T::COLUMNS + c];
      }
    __syncthreads();
  }
  for (int y = slot; y < height; y += SLOTS)
    out[(tile.piece * T::ROWS + tile.top + y) * T::COLUMNS + c] = shared.sums[y][x];
  __syncthreads();
}
"""

_SIZES = f"constexpr int THREADS = {THREADS}, SCRATCH_BYTES = {SCRATCH_BYTES};\n"
PRELUDE = _SIZES + _TYPES + _BLOCK + _ELEMENTS + _REDUCTION + _PRODUCT + _SCATTER
