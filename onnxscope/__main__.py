"""The `onnxscope` command, which `python -m onnxscope` runs too."""

from onnxscope.base.start_up import importing


def main() -> None:
    with importing():
        from onnxscope import cli

    cli.main()


if __name__ == "__main__":
    main()
