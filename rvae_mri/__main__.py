"""`python -m rvae_mri`, which is how `torchrun` starts the command line."""

from rvae_mri.cli import main

if __name__ == "__main__":
    main()
