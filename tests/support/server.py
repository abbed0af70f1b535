import contextlib
import os


@contextlib.contextmanager
def postgres_server():
    yield os.environ["BATCHWORK_TEST_DB"]
