import signal
import sys


def main() -> None:
    if sys.argv[1:2] == ["serve"]:  # a SIGHUP during the slow imports must wait, and not kill
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    from tokengap import cli

    cli.main(prog_name="tokengap")


if __name__ == "__main__":
    main()
