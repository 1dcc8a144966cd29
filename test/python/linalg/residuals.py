"""Hard matrices, and the backward errors of factorisations and solves, relative and in the Frobenius norm."""

import torch
from cpu_reference import noise
from torch import linalg


def precise(tensor):
    return tensor.cpu().to(torch.complex128 if tensor.is_complex() else torch.float64)


def spectrum(kind, count, dtype):
    if kind == "ill-conditioned":
        return (100 * torch.finfo(dtype).eps) ** torch.linspace(0, 1, count, dtype=torch.float64)
    if kind == "rank-deficient":
        return (torch.arange(count) < count // 3).double()
    if kind == "clustered":
        return 1 + torch.arange(count).double() % 2
    return torch.linspace(1, 0.1, count, dtype=torch.float64)


def matrix(kind, rows, columns, dtype, hermitian=False, batch=()):
    """With the singular values of `spectrum`. A Hermitian one has no negative eigenvalue."""
    count = min(rows, columns)
    u, v = (linalg.qr(precise(noise(*batch, n, count, dtype=dtype, seed=i))).Q for i, n in enumerate((rows, columns)))
    a = u * spectrum(kind, count, dtype) @ (u if hermitian else v).mH
    return ((a + a.mH) / 2 if hermitian else a).to(dtype)


def distance(a, b):
    return (linalg.norm(precise(a) - precise(b)) / linalg.norm(precise(b))).item()


def from_orthonormal(q):
    return distance(precise(q).mH @ precise(q), torch.eye(q.shape[-1]).expand(*q.shape[:-2], -1, -1))


def sides_for(a):
    return noise(*a.shape[:-1], 35, dtype=a.dtype, seed=5).to(a.device)


def of_solution(a, x, b):
    a, x, b = map(precise, (a, x, b))
    return (linalg.norm(a @ x - b) / (linalg.norm(a) * linalg.norm(x))).item()


def solve_triangular(a):
    r, b = linalg.qr(a.cpu()).R.to(a.device), sides_for(a)
    return [
        of_solution(r, linalg.solve_triangular(r, b, upper=True), b),
        of_solution(r.mH, linalg.solve_triangular(r.mH, b, upper=False), b),
        of_solution(r.mT, linalg.solve_triangular(r, b.mT, upper=True, left=False).mT, b),
    ]


def cholesky(a):
    lower, upper, b = linalg.cholesky(a), linalg.cholesky(a, upper=True), sides_for(a)
    return [
        distance(precise(lower) @ precise(lower).mH, a),
        distance(precise(upper).mH @ precise(upper), a),
        of_solution(a, torch.cholesky_solve(b, lower), b),
        of_solution(a, torch.cholesky_inverse(upper, upper=True), torch.eye(a.shape[-1])),
    ]


def lu(a):
    p, lower, upper = map(precise, linalg.lu(a))
    return [distance(p @ lower @ upper, a)]


def solve(a):
    b = sides_for(a)
    return [
        of_solution(a, linalg.solve(a, b), b),
        of_solution(a.mH, linalg.lu_solve(*linalg.lu_factor(a), b, adjoint=True), b),
        of_solution(a, linalg.inv(a), torch.eye(a.shape[-1])),
    ]


def ldl(a):
    """With a zero diagonal, which needs pivots of order 2."""
    errors, b, lower = [], sides_for(a), a.cpu().tril(-1)
    for hermitian in (True, False):
        full = (lower + (lower.mH if hermitian else lower.mT)).to(a.device)
        x = linalg.ldl_solve(*linalg.ldl_factor(full, hermitian=hermitian), b, hermitian=hermitian)
        errors.append(of_solution(full, x, b))
    return errors


def qr(a):
    q, r = linalg.qr(a, mode="complete")
    b = sides_for(a)
    return [
        distance(precise(q) @ precise(r), a),
        from_orthonormal(q),
        distance(torch.ormqr(*torch.geqrf(a), b.mT, left=False), precise(b).mT @ precise(q)),
    ]


def reduced_qr(a):
    q, r = linalg.qr(a)
    return [distance(precise(q) @ precise(r), a), from_orthonormal(q)]


def eigh(a):
    values, vectors = linalg.eigh(a)
    return [
        distance(precise(vectors) * precise(values).unsqueeze(-2) @ precise(vectors).mH, a),
        from_orthonormal(vectors),
        distance(linalg.eigvalsh(a), linalg.eigh(precise(a)).eigenvalues),
    ]


def svd(a):
    u, values, vh = linalg.svd(a)
    count = values.shape[-1]
    return [
        distance(precise(u)[..., :count] * precise(values).unsqueeze(-2) @ precise(vh)[..., :count, :], a),
        from_orthonormal(u),
        from_orthonormal(vh),
        distance(linalg.svdvals(a), linalg.svd(precise(a)).S),
    ]


def lstsq(a):
    b = (precise(a) @ precise(sides_for(a.mT))).to(a.dtype).to(a.device)
    return [of_solution(a, linalg.lstsq(a, b, driver=driver).solution, b) for driver in ("gels", "gelsd")]


def matrix_exp(a):
    """In double precision the reference is no better than the result, so it is an identity that is checked."""
    forth, back = (precise(linalg.matrix_exp(a * factor)) for factor in (8, -8))
    if torch.finfo(a.dtype).bits == 32:
        return [distance(forth, linalg.matrix_exp(8 * precise(a)))]
    return [of_solution(forth, back, torch.eye(a.shape[-1]))]


def ratios_to_lapack(residuals, a, device):
    """Each error over the CPU's, or over one rounding if the CPU's is less."""
    rounding = torch.finfo(a.dtype).eps / 2
    return [ours / max(theirs, rounding) for ours, theirs in zip(residuals(a.to(device)), residuals(a), strict=True)]
