"""Holiday calendars."""

from batchwork.install import run_script

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    run_script("""
    select;
    """)
