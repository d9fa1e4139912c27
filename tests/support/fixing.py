"""Apply the fix that a report offers, and hand back the saved model."""

import onnx

import onnxscope


def repaired(source, feeds, folder, **options):
    """The first finding's fix, which must make the model healthy at once, and the checked model."""
    with onnxscope.debug(source, feeds, **options) as debugger:
        fix = debugger.report.findings[0].fix
        assert fix.outcome == "cures"
        assert debugger.try_fix().report.verdict == "healthy"
        debugger.save_model(folder / "fixed.onnx")
    onnx.checker.check_model(folder / "fixed.onnx", full_check=True)
    return fix, onnx.load(folder / "fixed.onnx")
