import pytest

HISTOGRAM = """
import torch, torch_mydev
last = torch.device("mydev", torch.mydev.device_count() - 1)
x = torch.tensor([3.0, 1.0, 4.0, 2.0])
for _ in range(3):
    counts, edges = torch.histogram(x.to(last), 2)
assert counts.device == edges.device == last
torch.testing.assert_close((counts.cpu(), edges.cpu()), tuple(torch.histogram(x, 2)))

frame = torch.zeros(4, device=last)
torch.histogram(x.to(last), 2, out=(frame[::2], grown := frame.new_empty(0)))
torch.testing.assert_close((frame[::2].cpu(), grown.cpu()), tuple(torch.histogram(x, 2)))
print(torch.mydev.fallback_counts())
"""


@pytest.mark.cuda_engine
@pytest.mark.parametrize(("policy", "warnings"), [(None, 1), ("silent", 0)])
def test_the_fallback_is_right_counted_and_reported_once(run_python, policy, warnings):
    done = run_python(HISTOGRAM, MYDEV_FALLBACK=policy)
    assert done.stdout.strip() == "{'aten::histogram.bin_ct': 3, 'aten::histogram.bin_ct_out': 1}", done.stderr
    assert done.stderr.count("aten::histogram.bin_ct has no mydev kernel") == warnings


@pytest.mark.cuda_engine
def test_the_fallback_can_be_forbidden(run_python):
    error = run_python(HISTOGRAM, MYDEV_FALLBACK="error").stderr
    assert "NotImplementedError: aten::histogram.bin_ct has no mydev kernel" in error and "MYDEV_FALLBACK=warn" in error


@pytest.mark.host_engine
def test_cpu_kernels_are_no_fallback_on_the_host(run_python):
    done = run_python(HISTOGRAM, MYDEV_FALLBACK="error")
    assert done.stdout.strip() == "{}", done.stderr
