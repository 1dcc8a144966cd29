"""Instructions as NVIDIA's headers and NVRTC write them."""

import functools

import pytest
import torch

compile_kernel = functools.cache(torch.mydev.compile_kernel)


def run(source, *arguments, grid=1, block=32):
    """Runs the kernel `k`, and returns its last argument."""
    moved = [value.to("mydev") if isinstance(value, torch.Tensor) else value for value in arguments]
    compile_kernel(source, "k")(grid=grid, block=block, args=moved)
    return moved[-1].cpu()


def random(low, high, *shape):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(sum(shape) + high))


# For each type of factor: its name in C++, its dtype or its bits, and its range.
FACTORS = {
    "f16": ("half", torch.float16, -4, 5),
    "bf16": ("__nv_bfloat16", torch.bfloat16, -4, 5),
    "tf32": ("precision::tf32", torch.float32, -4, 5),
    "f64": ("double", torch.float64, -(2**20), 2**20),
    "s8": ("signed char", torch.int8, -128, 128),
    "u8": ("unsigned char", torch.uint8, 0, 256),
    "s4": ("experimental::precision::s4", 4, -8, 8),
    "u4": ("experimental::precision::u4", 4, 0, 16),
    "b1": ("experimental::precision::b1", 1, 0, 2),
}
SUMS = {"half": torch.float16, "float": torch.float32, "double": torch.float64, "int": torch.int32}


def encode(values, factor):
    """Packs along the last axis, lowest bits first."""
    kind = FACTORS[factor][1]
    if isinstance(kind, torch.dtype):
        return values.to(kind).contiguous()
    parts = (values & (2**kind - 1)).unflatten(-1, (-1, 8 // kind))
    return (parts << torch.arange(0, 8, kind)).sum(-1).to(torch.uint8).contiguous()


WMMA = [
    (shape, factor, total, orders)
    for shape, orders in [((16, 16, 16), "rrr"), ((32, 8, 16), "ccr"), ((8, 32, 16), "crc"), ((16, 16, 16), "rcc")]
    for factor, total in [("f16", "half"), ("f16", "float"), ("bf16", "float"), ("s8", "int"), ("u8", "int")]
]
WMMA += [((16, 16, 8), "tf32", "float", orders) for orders in ("rcr", "crc")]
WMMA += [((8, 8, 4), "f64", "double", orders) for orders in ("rcr", "crc")]
WMMA += [((8, 8, 32), "s4", "int", "rcr"), ((8, 8, 32), "u4", "int", "rcc"), ((8, 8, 128), "b1", "int", "rcr")]


def wmma_source():
    order = {"r": "row_major", "c": "col_major"}
    cases = "".join(
        f"case {i}: return multiply<{m}, {n}, {k}, {FACTORS[factor][0]}, {total}, {order[a]}, {order[b]}>"
        f"(a, b, c, stride, mem_{order[c]});"
        for i, ((m, n, k), factor, total, (a, b, c)) in enumerate(WMMA)
    )
    return """
        #include <cuda_bf16.h>
        #include <mma.h>
        using namespace nvcuda::wmma;
        template <int M, int N, int K, class T, class Sum, class OrderA, class OrderB>
        __device__ void multiply(void* a, void* b, void* c, int stride, layout_t order) {
          fragment<matrix_a, M, N, K, T, OrderA> left;
          fragment<matrix_b, M, N, K, T, OrderB> right;
          fragment<accumulator, M, N, K, Sum> sum;
          using Stored = typename decltype(left)::storage_element_type;
          load_matrix_sync(left, (Stored*)a, stride);
          load_matrix_sync(right, (Stored*)b, stride);
          load_matrix_sync(sum, (Sum*)c, stride, order);
          if constexpr (K == 128) bmma_sync(sum, left, right, sum); else mma_sync(sum, left, right, sum);
          store_matrix_sync((Sum*)c, sum, stride, order);
        }
        __global__ void k(int which, int stride, void* a, void* b, void* c) { switch (which) { CASES } }
    """.replace("CASES", cases)


@pytest.mark.parametrize("which", range(len(WMMA)), ids=lambda which: str(WMMA[which]))
def test_wmma_adds_to_the_corner_of_a_larger_matrix(which):
    (m, n, k), factor, total, orders = WMMA[which]
    size = max(2 * k, 64)
    a, b = random(*FACTORS[factor][2:], 2, size, size)
    c = random(-9, 9, size, size)
    expected = c.clone()
    expected[:m, :n] += (a[:m, :k, None] ^ b[:k, :n]).sum(1) if factor == "b1" else a[:m, :k] @ b[:k, :n]
    a, b, c, expected = (
        x if order == "r" else x.T for x, order in zip((a, b, c, expected), orders + orders[2], strict=True)
    )
    result = run(wmma_source(), which, size, encode(a, factor), encode(b, factor), c.to(SUMS[total]).contiguous())
    assert torch.equal(result.long(), expected)


def mma_source(instruction, counts, kinds):
    """Each operand is an array of a row of registers for each lane. The result takes the place of C."""
    operands, lists = [], []
    for name, count, kind in zip("cab", counts, kinds, strict=True):
        lists.append("{" + ", ".join(f"%{len(operands) + i}" for i in range(count)) + "}")
        operands += [f'"{"+" * (name == "c")}{kind}"({name}[threadIdx.x * {count} + {i}])' for i in range(count)]
    c, a, b = ({"r": "int", "f": "float", "d": "double"}[kind] for kind in kinds)
    return f"""__global__ void k(void* left, void* right, {c}* c) {{
        const auto a = ({a}*)left, b = ({b}*)right;
        asm("mma.sync.aligned.{instruction} {", ".join([*lists, lists[0]])};"
            : {", ".join(operands[: counts[0]])} : {", ".join(operands[counts[0] :])}); }}"""


@pytest.mark.parametrize(
    ("m", "k", "left", "right", "suffix"),
    [
        (8, 16, "u8", "s8", ""),
        (16, 16, "s8", "u8", ".satfinite"),
        (16, 32, "u8", "s8", ""),
        (8, 32, "s4", "u4", ""),
        (16, 64, "s4", "s4", ""),
        (16, 256, "b1", "b1", ".and.popc"),
        (8, 4, "f64", "f64", ""),
        (16, 16, "f64", "f64", ""),
    ],
)
def test_mma_forms_that_no_compiler_lays_out_follow_the_manual(m, k, left, right, suffix):
    per = {"u8": 4, "s8": 4, "s4": 8, "b1": 32, "f64": 1}[left]
    a, b = random(*FACTORS[left][2:], m, k), random(*FACTORS[right][2:], k, 8)
    c = random(-9, 9, m, 8) + (2**31 - 10 if suffix == ".satfinite" else 0)
    total, dtype = ("f64", torch.float64) if left == "f64" else ("s32", torch.int32)
    # Axes: group, thread in the group, then the registers in order, then their elements.
    of_a = a.reshape(m // 8, 8, -1, 4, per).permute(1, 3, 2, 0, 4)
    of_b = b.reshape(-1, 4, per, 8).permute(3, 1, 0, 2)

    def of_c(matrix):
        return matrix.reshape(m // 8, 8, 4, 2).permute(1, 2, 0, 3).to(dtype).contiguous()

    instruction = f"m{m}n8k{k}.row.col.{total}.{left}.{right}.{total}{suffix}"
    source = mma_source(instruction, (m // 4, m * k // per // 32, k // per // 4), "ddd" if left == "f64" else "rrr")
    expected = (a @ b + c).clamp(max=2**31 - 1 if suffix == ".satfinite" else 2**62)
    assert torch.equal(run(source, encode(of_a, left), encode(of_b, right), of_c(c)), of_c(expected))


@pytest.mark.parametrize("orders", ["row.col", "col.row"])
def test_mma_m8n8k4_is_four_products_as_in_the_manual(orders):
    a, b, c = random(-4, 5, 4, 8, 4), random(-4, 6, 4, 4, 8), random(-9, 9, 4, 8, 8)
    lane, i = torch.arange(32)[:, None], torch.arange(8)
    quad, upper = lane % 16 // 4, lane // 16 * 4
    line, depth = (lane % 4 + upper, i[:4]) if orders == "row.col" else (i[:4] + upper, lane % 4)
    place = quad, (lane & 1) + (i & 2) + upper, (i & 4) + (lane & 2) + (i & 1)
    source = mma_source(f"m8n8k4.{orders}.f32.f16.f16.f32", (8, 2, 2), "frr")
    factors = a[quad, line, depth].half().contiguous(), b[quad, depth, line].half().contiguous()
    assert torch.equal(run(source, *factors, c[place].float().contiguous()), (a @ b + c)[place].float())


@pytest.mark.parametrize("alignment", [4, 16], ids=["cp.async", "cp.async.bulk"])
def test_libcudacxx_hands_copies_from_a_producer_warp_to_consumers(alignment):
    source = """
        #include <cuda/barrier>
        #pragma nv_diag_suppress static_var_with_dynamic_init
        __global__ void k(const int* x, int* sums) {
          __shared__ alignas(16) int tiles[2][64];
          __shared__ cuda::barrier<cuda::thread_scope_block> full[2], empty[2];
          const int t = threadIdx.x;
          if (t < 2) init(&full[t], 1), init(&empty[t], 64);
          __syncthreads();
          int sum = 0;
          for (int step = 0; step < 7; ++step) {
            const int slot = step % 2, parity = step / 2 % 2;
            if (t == 64) {
              empty[slot].wait_parity(!parity);
              cuda::memcpy_async(tiles[slot], x + step * 64, cuda::aligned_size_t<ALIGNMENT>(256), full[slot]);
              (void)full[slot].arrive();
            } else if (t < 64) {
              full[slot].wait_parity(parity);
              sum += tiles[slot][63 - t];
              (void)empty[slot].arrive();
            }
          }
          if (t < 64) sums[t] = sum;
        }""".replace("ALIGNMENT", str(alignment))
    x = random(0, 1000, 7, 64).int()
    assert run(source, x, torch.zeros(64, dtype=torch.int32), block=96).tolist() == x.sum(0).flip(0).tolist()


def test_cooperative_groups_reduce_tiles_wider_than_a_warp_and_gather_a_cluster():
    source = """
        #include <cooperative_groups.h>
        #include <cooperative_groups/reduce.h>
        namespace cg = cooperative_groups;
        __global__ void __cluster_dims__(2, 2, 1) k(const int* x, int* out) {
          __shared__ int sums[2], total;
          const cg::cluster_group cluster = cg::this_cluster();
          const auto tile = cg::tiled_partition<64>(cg::this_thread_block());
          const int block = blockIdx.y * gridDim.x + blockIdx.x;
          const int sum = cg::reduce(tile, x[block * 128 + threadIdx.x], cg::plus<int>());
          if (tile.thread_rank() == 0) sums[tile.meta_group_rank()] = sum, total = 0;
          cluster.sync();
          if (threadIdx.x < 2) atomicAdd(cluster.map_shared_rank(&total, 0), sums[threadIdx.x]);
          cluster.sync();
          if (threadIdx.x == 0) {
            out[3 * block] = *cluster.map_shared_rank(&total, 0);
            out[3 * block + 1] = cluster.query_shared_rank(cluster.map_shared_rank(sums, cluster.block_rank() ^ 1));
            out[3 * block + 2] = cg::this_grid().cluster_rank();
          }
          cluster.sync();
        }"""
    x = random(0, 1000, 2, 2, 2, 128).int()
    out = run(source, x, torch.zeros(2, 4, 3, dtype=torch.int32), grid=(4, 2), block=128)
    assert out[..., 0].tolist() == 2 * [x.sum((0, 2, 3)).repeat_interleave(2).tolist()]
    assert out[..., 1].tolist() == [[1, 0, 1, 0], [3, 2, 3, 2]]
    assert out[..., 2].tolist() == 2 * [[0, 0, 1, 1]]


def test_virtual_functions_of_objects_on_the_heap_and_a_table_of_functions():
    source = """
        struct Shape { __device__ virtual int area() const = 0; __device__ virtual ~Shape() {} };
        struct Box : Shape { int s; __device__ Box(int s) : s(s) {} __device__ int area() const { return s * s; } };
        struct Strip : Shape { int s; __device__ Strip(int s) : s(s) {} __device__ int area() const { return 3 * s; } };
        __device__ int negate(int x) { return -x; }
        __device__ int twice(int x) { return 2 * x; }
        __device__ int (*table[])(int) = {negate, twice};
        __global__ void k(int* out) {
          __shared__ Shape* shapes[32];
          const int t = threadIdx.x;
          shapes[t] = t % 3 ? (Shape*)new Box(t) : new Strip(t);
          __syncthreads();
          out[t] = table[t % 2](shapes[31 - t]->area()) + (malloc(9 << 20) != nullptr);
          delete shapes[31 - t];
        }"""
    expected = [(s * s if s % 3 else 3 * s) * (-1 if s % 2 else 2) for s in reversed(range(32))]
    assert run(source, torch.zeros(32, dtype=torch.int32)).tolist() == expected


def test_simd_intrinsics():
    source = """__global__ void k(const unsigned* x, unsigned* words) {
        const auto out = (unsigned (*)[32])words;
        const unsigned t = threadIdx.x, a = x[t], b = x[32 + t];
        out[0][t] = __vabsdiffu4(a, b), out[1][t] = __vabsdiffs4(a, b), out[2][t] = __vsadu4(a, b);
        out[3][t] = __vsetlts4(a, b), out[4][t] = __vaddus4(a, b);
        out[5][t] = __viaddmax_s16x2_relu(a, b, a), out[6][t] = __vminu2(a, b); }"""
    x = random(0, 256, 2, 32, 4)
    (a, b), (signed_a, signed_b) = x, x.to(torch.uint8).view(torch.int8).long()
    out = run(source, x.to(torch.uint8).view(torch.uint32), torch.zeros(7, 32, 1, dtype=torch.uint32)).view(torch.uint8)
    assert torch.equal(out[0], (a - b).abs()) and torch.equal(out[1], (signed_a - signed_b).abs())
    assert torch.equal(out[2].view(torch.int32)[:, 0], (a - b).abs().sum(1))
    assert torch.equal(out[3], signed_a < signed_b) and torch.equal(out[4], (a + b).clamp(max=255))
    a, b = x.to(torch.uint8).view(torch.int16)
    assert torch.equal(out[5].view(torch.int16), torch.maximum(a + b, a).relu())
    assert torch.equal(out[6].view(torch.uint16).int(), x.to(torch.uint8).view(torch.uint16).int().amin(0))
