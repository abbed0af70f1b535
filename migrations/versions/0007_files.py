"""Loaded files, and the rules and staged data of open batches."""

from batchwork.install import run_script

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    run_script("""
    select;
    """)
