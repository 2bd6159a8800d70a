"""Integer division through `bridge.java` raises OverflowError where the CPU would trap."""

from tests.support import run_python


def test_minimum_integer_divided_by_minus_one_raises_overflow_error():
    output = run_python(
        """
        import numpy as np, bridge
        from bridge import java

        torch, methods = java.torch, java.Tensor
        calls = [
            lambda x, y, out: torch.div(x, y, "trunc"),
            lambda x, y, out: torch.div(x, -1, "trunc"),
            lambda x, y, out: torch.divide(x, y, "trunc"),
            lambda x, y, out: torch.div_out(out, x, y, "trunc"),
            lambda x, y, out: torch.div_outf(x, y, "trunc", out),
            lambda x, y, out: methods.div(x, y, "trunc"),
            lambda x, y, out: methods.divide_(x, -1, "trunc"),
        ]
        lcm_calls = [
            lambda x, y, out: torch.lcm(x, y),
            lambda x, y, out: torch.lcm_out(out, x, y),
            lambda x, y, out: methods.lcm_(x, y),
        ]
        for dtype in ("int32", "int64"):
            def create_operands(dividend, divisor):
                return [bridge.Tensor(np.array([value], dtype)) for value in (dividend, divisor, 0)]

            minimum = np.iinfo(dtype).min
            for call in calls + lcm_calls:
                # libtorch's gcd of the minimum and the maximum is -1.
                divisor = np.iinfo(dtype).max if call in lcm_calls else -1
                try:
                    call(*create_operands(minimum, divisor))
                except OverflowError:
                    print(call(*create_operands(6, -1)).item())
            x, y, _ = create_operands(minimum, -1)
            assert torch.div(x, y, "floor").item() == minimum
            assert torch.div(x, y, None).item() == -minimum
        """
    )
    assert output.split() == (["-6"] * 7 + ["6"] * 3) * 2
