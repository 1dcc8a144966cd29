"""Quantized tensors keep their integers on the device. Their arithmetic is the CPU's, so it is a fallback on CUDA."""


def test_quantized_tensors_are_made_moved_viewed_and_saved(run_python):
    code = """
        import io, torch, torch_mydev

        def same(actual, expected):
            assert actual.is_mydev and actual.qscheme() == expected.qscheme()
            assert actual.int_repr().tolist() == expected.int_repr().tolist()
            assert actual.dequantize().tolist() == actual.cpu().dequantize().tolist() == expected.dequantize().tolist()

        x = torch.arange(-3.0, 3).view(2, 3) / 3
        scales, zeros = torch.tensor([0.1, 0.25]), torch.tensor([1, -2])
        for quantize in (
            lambda on: torch.quantize_per_tensor(x.to(on), 0.25, 4, torch.quint8),
            lambda on: torch.quantize_per_channel(x.to(on), scales.to(on), zeros.to(on), 0, torch.qint8),
        ):
            made, expected = quantize("mydev"), quantize("cpu")
            file = io.BytesIO()
            torch.save(made, file)
            file.seek(0)
            for actual in (made, expected.to("mydev"), made.clone(), torch.load(file)):
                same(actual, expected)
            same(made[:, 1:], expected[:, 1:])

        made, expected = (torch.quantize_per_tensor(x.to(device), 0.25, 4, torch.quint8) for device in ("mydev", "cpu"))
        same(made.t().flatten().relu(), expected.t().flatten().relu())
        same(made.copy_(-x), expected.copy_(-x))
    """
    result = run_python(code, MYDEV_FALLBACK="silent")
    assert result.returncode == 0, result.stderr
