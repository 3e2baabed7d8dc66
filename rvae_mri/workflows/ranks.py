"""Which process writes when torchrun has started several. Known without importing torch."""

import os


def is_writer() -> bool:
    return "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["RANK"] == "0"
