import pytest

QR = """
import torch, torch_mydev
last = torch.device("mydev", torch.mydev.device_count() - 1)
x = torch.tensor([[3.0, 1.0], [4.0, 2.0]])
for _ in range(3):
    q, r = torch.linalg.qr(x.to(last))
assert q.device == r.device == last
torch.testing.assert_close((q.cpu(), r.cpu()), tuple(torch.linalg.qr(x)))

frame = torch.zeros(2, 4, device=last)
torch.linalg.qr(x.to(last), out=(frame[:, ::2], grown := frame.new_empty(0)))
torch.testing.assert_close((frame[:, ::2].cpu(), grown.cpu()), tuple(torch.linalg.qr(x)))
print(torch.mydev.fallback_counts())
"""


@pytest.mark.cuda_engine
@pytest.mark.parametrize(("policy", "warnings"), [(None, 1), ("silent", 0)])
def test_the_fallback_is_right_counted_and_reported_once(run_python, policy, warnings):
    done = run_python(QR, MYDEV_FALLBACK=policy)
    assert done.stdout.strip() == "{'aten::linalg_qr.out': 4}", done.stderr
    assert done.stderr.count("aten::linalg_qr.out has no mydev kernel") == warnings


@pytest.mark.cuda_engine
def test_the_fallback_can_be_forbidden(run_python):
    error = run_python(QR, MYDEV_FALLBACK="error").stderr
    assert "NotImplementedError: aten::linalg_qr.out has no mydev kernel" in error and "MYDEV_FALLBACK=warn" in error


@pytest.mark.host_engine
def test_cpu_kernels_are_no_fallback_on_the_host(run_python):
    done = run_python(QR, MYDEV_FALLBACK="error")
    assert done.stdout.strip() == "{}", done.stderr


def test_a_gradient_that_depends_on_strides_survives_the_fallback(run_python):
    code = """
        import torch, torch_mydev

        def gradient(function, view, device):
            table = torch.randn(8, 8, generator=torch.Generator().manual_seed(0)).to(device).requires_grad_()
            return torch.autograd.grad(function(view(table)).sum(), table)[0].cpu()

        for function in (torch.det, lambda a: torch.slogdet(a)[1], lambda a: torch.linalg.solve(a, a[0].cos())):
            for view in (lambda t: t, lambda t: t.T, lambda t: t[:4, :4], lambda t: t[:4, ::2], lambda t: t[::2, :4].T):
                actual, expected = (gradient(function, view, device) for device in ("mydev", "cpu"))
                torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)
    """
    done = run_python(code, MYDEV_FALLBACK="silent")
    assert done.returncode == 0, done.stderr
