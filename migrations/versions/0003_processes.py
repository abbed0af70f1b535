"""The tree of processes, their parameters and who may use them."""

from batchwork.install import run_script

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    run_script("""
    select;
    """)
