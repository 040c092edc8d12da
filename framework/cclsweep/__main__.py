"""`python -m cclsweep` is `sweep`."""

from cclsweep.cli.main import main

if __name__ == "__main__":
    main()
