"""The program's entry point."""

import gc


def main() -> None:
    # What imports create lives to the end. Searching it for garbage took a third of a short command.
    gc.disable()
    from batchwork import cli

    gc.freeze()
    gc.enable()
    cli.main(prog_name="batchwork")


if __name__ == "__main__":
    main()
