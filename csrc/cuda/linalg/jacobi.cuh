// Jacobi's method by blocks. A meeting's small Hermitian matrix is made more diagonal in shared memory, and then the
// product of those rotations is applied to its whole columns. The small matrix is a part of the large one, or for the
// one-sided method the Gram matrix of the columns.
#pragma once

#include "csrc/cuda/linalg/jacobi_params.h"
#include "csrc/cuda/linalg/matrix.cuh"

namespace mydev::device {

template <class R>
static constexpr R kRoundoff = is_same<R, float> ? 0x1p-24 : 0x1p-53;

struct Opponents {
  int low;
  int high;
};

// A round robin of an even number of players: the last stays in place, and the others circle.
MYDEV_INLINE Opponents opponents(int players, int round, int table) {
  const int circle = players - 1, ahead = round + table, behind = round - table;
  const int a = ahead < circle ? ahead : ahead - circle;
  const int b = table == 0 ? circle : behind < 0 ? behind + circle : behind;
  return {min(a, b), max(a, b)};
}

// The columns of two groups. The higher may be short, or missing.
struct Meeting {
  Opponents groups;
  int size;

  MYDEV_INLINE Meeting(const JacobiRound& round, int table, int columns)
      : groups(opponents(2 * round.meetings, round.number, table)) {
    size = clamp(columns - groups.low * kJacobiGroup, 0, kJacobiGroup) +
           clamp(columns - groups.high * kJacobiGroup, 0, kJacobiGroup);
  }
  MYDEV_INLINE int column(int i) const { return (i < kJacobiGroup ? groups.low : groups.high - 1) * kJacobiGroup + i; }
  MYDEV_INLINE bool has(int column) const {
    return column / kJacobiGroup == groups.low || column / kJacobiGroup == groups.high;
  }
};

// Keeps 1 - cosine: a cosine that is rounded to 1 would lengthen the vectors at each small rotation.
template <class T>
struct Rotation {
  T sine;
  Real<T> versine;
  Real<T> shift;  // What passes from the first diagonal element to the second.

  // The one that clears `off`, above the diagonal.
  MYDEV_INLINE static Rotation clearing(Real<T> first, Real<T> second, T off) {
    using R = Real<T>;
    const R magnitude = abs(off), ratio = (second - first) / (2 * magnitude);
    const R tangent = copysign(1 / (abs(ratio) + hypot(R(1), ratio)), ratio);
    const R cosine = 1 / sqrt(1 + tangent * tangent), sine = tangent * cosine;
    return {off / magnitude * sine, sine * sine / (1 + cosine), tangent * magnitude};
  }
  MYDEV_INLINE Rotation conjugated() const { return {conj(sine), versine, shift}; }
  // Adds to `x` and `y` the change that it makes, from the right, to the row (from_x, from_y).
  MYDEV_INLINE void add_change(T from_x, T from_y, T& x, T& y) const {
    x -= versine * from_x + conj(sine) * from_y;
    y += sine * from_x - versine * from_y;
  }
  MYDEV_INLINE void apply(T& x, T& y) const { add_change(x, y, x, y); }
};

// Whether an element exceeds so many roundoffs of its diagonal's. Far below the matrix's own roundoff, nothing counts;
// nor does a NaN.
template <class T>
MYDEV_INLINE bool stands_out(const SquareTile<T>& g, int p, int q, Real<T> roundoffs, bool two_sided) {
  using R = Real<T>;
  constexpr R kNegligible = kRoundoff<R> * kRoundoff<R>;
  const R first = sqrt(abs(cast<R>(g[p][p]))), second = sqrt(abs(cast<R>(g[q][q]))), off = abs(g[p][q]);
  return off > roundoffs * kRoundoff<R> * first * second && (two_sided ? off : minimum(first, second)) > kNegligible;
}

// Shares the calls of visit(i, j) for a square among the block's threads.
template <class Visit>
MYDEV_INLINE void for_square(unsigned size, Visit visit) {
  for (unsigned i = threadIdx.x; i < size * size; i += blockDim.x) visit(i % size, i / size);
}

template <class T>
MYDEV_INLINE bool any_stands_out(const SquareTile<T>& g, int size, Real<T> roundoffs, bool two_sided) {
  bool found = false;
  for_square(size, [&](int p, int q) { found |= p < q && stands_out(g, p, q, roundoffs, two_sided); });
  return __syncthreads_or(found);
}

// The largest is first.
template <class T>
MYDEV_INLINE int rank_on_diagonal(const SquareTile<T>& g, int size, int i) {
  const Real<T> own = cast<Real<T>>(g[i][i]);
  int rank = 0;
  for (int j = 0; j < size; ++j) {
    const Real<T> other = cast<Real<T>>(g[j][j]);
    rank += other > own || (other == own && j < i);
  }
  return rank;
}

// Adds to `g`, by way of `tile`.
template <class T>
MYDEV_INLINE void add_gram_matrix(const Matrix<T>& a, const Meeting& meeting, SquareTile<T>& g, SquareTile<T>& tile) {
  for (int first = 0; first < a.columns; first += kPanelWidth) {
    const int rows = min(a.columns - first, kPanelWidth);
    for (int j = threadIdx.x / 32, i = threadIdx.x % 32; j < meeting.size && i < rows; j += blockDim.x / 32) {
      tile[i][j] = a(first + i, meeting.column(j));
    }
    __syncthreads();
    for_square(meeting.size, [&](int p, int q) {
      T dot = 0;
      for (int i = 0; i < rows; ++i) dot += conj(tile[i][p]) * tile[i][q];
      g[p][q] += dot;
    });
    __syncthreads();
  }
}

// Rotates each pair of `g` once, many at a time. A thread takes the four elements where two pairs cross.
template <class T>
MYDEV_INLINE void sweep_tile(SquareTile<T>& g, SquareTile<T>& change, int players, bool two_sided) {
  using R = Real<T>;
  __shared__ Rotation<T> rotations[kJacobiGroup];
  // What each diagonal element has not taken of its many small shifts, for lack of digits.
  __shared__ R owed[kPanelWidth];
  if (threadIdx.x < kPanelWidth) owed[threadIdx.x] = 0;
  const auto shifted = [&](T element, int i, R shift) {
    const R before = cast<R>(element), due = shift + owed[i], after = before + due;
    owed[i] = due - (after - before);
    return T(after);
  };
  const int tables = players / 2, row_table = threadIdx.x / tables, column_table = threadIdx.x % tables;
  for (int round = 0; round < players - 1; ++round) {
    const auto [p, q] = opponents(players, round, column_table);
    if (row_table == 0) {
      rotations[column_table] = stands_out(g, p, q, 1, two_sided)
                                    ? Rotation<T>::clearing(cast<R>(g[p][p]), cast<R>(g[q][q]), g[p][q])
                                    : Rotation<T>{T(0), 0, 0};
    }
    __syncthreads();
    if (row_table < tables) {
      const auto [i, j] = opponents(players, round, row_table);
      const Rotation<T> right = rotations[column_table], left = rotations[row_table].conjugated();
      T ip = g[i][p], iq = g[i][q], jp = g[j][p], jq = g[j][q];
      if (row_table != column_table) {
        right.apply(ip, iq);
        right.apply(jp, jq);
        left.apply(ip, jp);
        left.apply(iq, jq);
      } else if (right.sine != T(0)) {
        ip = shifted(ip, p, -right.shift);
        jq = shifted(jq, q, right.shift);
        iq = jp = T(0);
      }
      g[i][p] = ip, g[i][q] = iq, g[j][p] = jp, g[j][q] = jq;
      right.add_change(change[i][p] + T(i == p), change[i][q], change[i][p], change[i][q]);
      right.add_change(change[j][p], change[j][q] + T(j == q), change[j][p], change[j][q]);
    }
    __syncthreads();
  }
}

// A block for each meeting. It marks a matrix as unfinished if the meeting began with more than rounding errors to
// clear.
template <class T>
__global__ void __launch_bounds__(kJacobiThreads)
    find_rotations(Matrices batch, JacobiRound round, int max_sweeps, int32_t* unfinished) {
  using R = Real<T>;
  __shared__ SquareTile<T> g, change;
  const int index = blockIdx.x / round.meetings;
  const Matrix<T> a = matrix_at<T>(batch, index);
  const Meeting meeting(round, blockIdx.x % round.meetings, a.columns);
  const int size = meeting.size, players = size + size % 2;

  for_square(players, [&](int i, int j) {
    const bool stored = round.two_sided && i < size && j < size;
    const T lower = stored ? a(meeting.column(max(i, j)), meeting.column(min(i, j))) : T(0);
    g[i][j] = i < j ? conj(lower) : lower;
  });
  if (!round.two_sided) add_gram_matrix(a, meeting, g, change);
  for_square(players, [&](int i, int j) { change[i][j] = T(0); });
  __syncthreads();

  const R noise = round.two_sided ? 2 : 4 + sqrt(R(a.columns));
  const bool busy = any_stands_out(g, size, noise, round.two_sided);
  if (busy && threadIdx.x == 0) unfinished[index] = 1;
  int sweeps = 0;
  for (; sweeps < max_sweeps && any_stands_out(g, size, 1, round.two_sided); ++sweeps) {
    sweep_tile(g, change, players, round.two_sided);
  }
  JacobiOutcome& outcome = round.outcomes[blockIdx.x];
  if (threadIdx.x == 0) outcome.rotated = sweeps > 0;
  if (sweeps == 0) return;

  // Close values converge quadratically only as neighbours. In the last sweep nothing moves, so that all pairs meet.
  __shared__ int places[kPanelWidth];
  if (const int i = threadIdx.x; i < size) outcome.places[i] = places[i] = busy ? rank_on_diagonal(g, size, i) : i;
  __syncthreads();
  const Matrix<T> rotation = matrix_at<T>(round.rotations, blockIdx.x);
  for_square(size, [&](int i, int j) {
    rotation(i, j) = change[i][j];
    // A product would leave rounding errors where these are zeros.
    if (round.two_sided) a(meeting.column(places[i]), meeting.column(places[j])) = g[i][j];
  });
}

// A block for each meeting and each 32 rows, with a lane for a row. On a transposed matrix, `conjugate` makes it the
// adjoint's product from the left.
template <class T>
__global__ void __launch_bounds__(32 * kPanelWidth / kRotatedPerThread)
    apply_rotations(Matrices batch, JacobiRound round, bool conjugate) {
  __shared__ SquareTile<T> old;
  __shared__ __align__(16) T change[kPanelWidth][kPanelWidth];
  const unsigned tiles = (batch.rows - 1) / 32 + 1, slot = blockIdx.x / tiles;
  const JacobiOutcome& outcome = round.outcomes[slot];
  if (!outcome.rotated) return;
  const Matrix<T> a = matrix_at<T>(batch, slot / round.meetings), rotation = matrix_at<T>(round.rotations, slot);
  const Meeting meeting(round, slot % round.meetings, a.columns);
  const int lane = threadIdx.x % 32, row = blockIdx.x % tiles * 32 + lane, first = threadIdx.x / 32 * kRotatedPerThread;
  const bool has_row = row < a.rows && !(round.two_sided && row < a.columns && meeting.has(row));

  for (int j = first; j < first + kRotatedPerThread; ++j) {
    if (has_row && j < meeting.size) old[lane][j] = a(row, meeting.column(j));
  }
  for (int i = threadIdx.x / 32; i < meeting.size; i += blockDim.x / 32) {
    const T element = lane < meeting.size ? rotation(i, lane) : T(0);
    change[i][lane] = conjugate ? conj(element) : element;
  }
  __syncthreads();
  if (!has_row) return;
  T sums[kRotatedPerThread] = {};
  for (int k = 0; k < meeting.size; ++k) {
    const T x = old[lane][k];
#pragma unroll
    for (int j = 0; j < kRotatedPerThread; ++j) sums[j] += x * change[k][first + j];
  }
#pragma unroll
  for (int j = 0; j < kRotatedPerThread; ++j) {
    if (first + j < meeting.size) a(row, meeting.column(outcome.places[first + j])) = old[lane][first + j] + sums[j];
  }
}

}  // namespace mydev::device
