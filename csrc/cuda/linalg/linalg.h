// Dense factorisations and solves, in place, with LAPACK's conventions.
//
// Matrices are [batch, rows, columns] with any strides, `pivots` (int32, from 1) and `tau` are [batch, count], and
// `info` (int32) is [batch]. Only Jacobi's methods wait for the device. No product uses TF32.
#pragma once

#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

enum class Triangle : uint8_t { kLower, kUpper };
enum class Diagonal : uint8_t { kStored, kUnit };

// b = inverse(a) b, where only one triangle of `a` counts.
absl::Status SolveTriangular(const Tensor& a, Triangle triangle, Diagonal diagonal, const Tensor& b, Stream stream);

// Reads the lower triangle, leaves the factor there and spoils the other. `info` gets the order of the first minor that
// is not positive, or 0.
absl::Status FactorCholesky(const Tensor& a, const Tensor& info, Stream stream);

// `info` gets the position of the first zero pivot, or 0.
absl::Status FactorLu(const Tensor& a, bool pivoting, const Tensor& pivots, const Tensor& info, Stream stream);

// Makes the exchanges of `pivots`, or undoes them.
absl::Status SwapRows(const Tensor& a, const Tensor& pivots, bool undo, Stream stream);

// Bunch and Kaufman's factorisation of the lower triangle.
absl::Status FactorLdl(const Tensor& a, bool hermitian, const Tensor& pivots, const Tensor& info, Stream stream);
absl::Status SolveLdl(const Tensor& factors, bool hermitian, const Tensor& pivots, const Tensor& b, Stream stream);

// Leaves R in the upper triangle, and the Householder reflectors of Q below it.
absl::Status FactorQr(const Tensor& a, const Tensor& tau, Stream stream);

// c = Q c, or adjoint(Q) c.
absl::Status MultiplyByQ(const Tensor& reflectors, const Tensor& tau, bool adjoint, const Tensor& c, Stream stream);

// Replaces the reflectors by the first columns of Q.
absl::Status FormQ(const Tensor& a, const Tensor& tau, Stream stream);

enum class JacobiGoal : uint8_t {
  kDiagonal,           // Of a Hermitian matrix, by rotations from both sides.
  kOrthogonalColumns,  // By rotations from the right.
};

// Rotates the square at the top of `a`, whose largest elements must be near 1. The rows below it undergo the same
// rotations from the right. `info` is contiguous, and gets 1 where the goal was not reached, else 0.
absl::Status RotateByJacobi(const Tensor& a, JacobiGoal goal, const Tensor& info, Stream stream);

}  // namespace mydev::cuda
