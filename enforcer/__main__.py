import gc


def main() -> None:
    # Collections in the middle of imports find nothing, and took 6% of `run`.
    gc.set_threshold(100_000)
    from enforcer import cli

    cli.main(prog_name="enforcer")


if __name__ == "__main__":
    main()
