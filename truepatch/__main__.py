"""`python -m truepatch`."""

from truepatch.cli import main

if __name__ == "__main__":
    main()
