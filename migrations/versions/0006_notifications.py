"""Reports, contacts and notifications."""

from batchwork.install import run_script

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    run_script("""
    select;
    """)
