import re
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from torch_mydev import sim

SOURCE = """\
__device__ float get(const float* x, int i) { return x[i]; }
__global__ void k(float* x, float* out) {
  __shared__ float tile[32 * 32];
  const float strided = get(x, 8 * threadIdx.x);
  const float same = get(x + 1, blockIdx.y);
  tile[32 * threadIdx.x] = strided + same;
  __syncthreads();
  out[blockIdx.x * 32 + threadIdx.x] = tile[32];
}"""


@triton.jit
def every_other(x, out, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    values = tl.load(x + 2 * at)
    tl.store(out + at, values)


def counts(line):
    return line.bytes_read, line.least_read, line.bytes_written, line.least_written, line.bank_conflicts


def line_numbers(line):
    return [int(number) for number in re.findall(r":(\d+)", line.source)]


@pytest.mark.simulator
def test_each_line_has_its_own_traffic_and_the_total_counts_a_byte_once(device):
    kernel = torch.mydev.compile_kernel(SOURCE, "k")
    x, out = torch.ones(256).to(device), torch.ones(64).to(device)
    kernel(2, 32, (x, out))
    with sim.report() as report:
        kernel(2, 32, (x, out))
    kernel(2, 32, (x, out))
    (launch,) = report.launches
    assert (launch.kernel, launch.grid, launch.block) == ("k(float*, float*)", (2, 1, 1), (32, 1, 1))
    assert {tuple(line_numbers(line)): (*counts(line), line.sector_use) for line in launch.lines} == {
        (1, 4): (2 * 32 * 32, 128, 0, 0, 0, 1 / 8),
        (1, 5): (2 * 32, 4, 0, 0, 0, 1 / 8),
        (6,): (0, 0, 0, 0, 2 * 31, None),
        (8,): (0, 0, 256, 256, 0, 1),
    }
    assert (*counts(launch.total), launch.shared_bytes) == (2112, 132, 256, 256, 62, 4096)
    assert re.search(r"2,048 +128 +0 +0 +12% +0 +\d+  kernel.cu:1 < kernel.cu:4\n", str(report))


@pytest.mark.simulator
def test_registers_rise_with_the_values_that_a_line_holds(device):
    source = """__global__ void k(volatile float* x) {
      float held[40];
      *x = 0;
      for (int i = 0; i < 40; ++i) held[i] = x[i];
      for (int i = 0; i < 40; ++i) x[i] = held[39 - i];
    }"""
    x = torch.ones(40).to(device)
    with sim.report() as report:
        torch.mydev.compile_kernel(source, "k")(args=(x,))
    (launch,) = report.launches
    assert launch.lines[0].registers < 8 and 40 < launch.lines[1].registers <= launch.total.registers < 48


@pytest.mark.simulator
def test_a_triton_launch_is_reported_by_python_line_in_a_graph_too(device):
    x, out, graph = torch.ones(256).to(device), torch.ones(128).to(device), torch.mydev.Graph()
    with sim.report() as report:
        every_other[(1,)](x, out, 128)
        with torch.mydev.graph(graph):
            every_other[(1,)](x, out, 128)
        graph.replay()
    eager, replayed = (launch for launch in report.launches if launch.kernel == "every_other")
    text = Path(__file__).read_text().splitlines()
    assert eager == replayed
    assert {text[line_numbers(line)[0] - 1].strip(): counts(line) for line in eager.lines} == {
        "values = tl.load(x + 2 * at)": (1024, 512, 0, 0, 0),
        "tl.store(out + at, values)": (0, 0, 512, 512, 0),
    }


@pytest.mark.simulator
def test_a_built_in_kernel_has_source_lines_when_they_are_asked_for(device, run_python):
    x = torch.ones(1024).to(device)
    with sim.report() as report:
        x.neg()
    assert counts(report.launches[0].total) == (4096, 4096, 4096, 4096, 0)
    assert "MYDEV_LINE_INFO=1" in str(report)
    code = """
        import torch, torch_mydev
        with torch_mydev.sim.report() as report:
            torch.ones(1024).to("mydev").neg()
        print(report)
    """
    done = run_python(code, MYDEV_LINE_INFO=1)
    assert "elementwise.cuh:" in done.stdout and "PTX line" not in done.stdout, done


@pytest.mark.simulator
def test_reports_do_not_nest_and_an_exception_ends_one():
    with pytest.raises(RuntimeError, match="inside another report"), sim.report(), sim.report():
        pass
    with sim.report() as report:
        pass
    assert str(report) == "No kernel was launched."


@pytest.mark.host_engine
def test_a_report_says_which_engine_it_needs():
    with pytest.raises(RuntimeError, match="Set MYDEV_ENGINE=sim"), sim.report():
        pass
