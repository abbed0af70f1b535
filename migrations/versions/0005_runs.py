"""Runs, their steps and records, and the runners that work on them."""

from batchwork.install import run_script

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    run_script("""
    select;
    """)
