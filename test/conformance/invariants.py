"""An eigenvector, or a pair of singular vectors, may be multiplied by any sign or phase, and `full_matrices` may
complete a basis in any way. These functions drop that freedom from a result, and keep all else."""


def outer_products(left, right):
    """One matrix for each pair of columns."""
    count = min(left.shape[-1], right.shape[-1])
    return left[..., :, None, :count] * right[..., None, :, :count].conj()


def of_eigh(values, vectors):
    return values, outer_products(vectors, vectors)


def of_svd(u, values, v):
    return values, outer_products(u, v), u @ u.mH, v @ v.mH


INVARIANTS = {
    "linalg.eigh": of_eigh,
    "linalg.svd": lambda u, values, vh: of_svd(u, values, vh.mH),
    "svd": of_svd,
}


def invariants(op, result):
    return INVARIANTS[op.name](*result) if op.name in INVARIANTS else result
