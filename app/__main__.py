"""`python -m stylevar`, which is also what `torchrun -m stylevar` starts."""

from stylevar.cli import main

if __name__ == "__main__":
    main()
