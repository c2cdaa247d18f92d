import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

SHARED_DATA = Path(os.environ.get("SEGAUG_TEST_DATA", Path(__file__).parents[2] / "shared/data"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep what segaug remembers of checked files out of the user's home."""
    os.environ["SEGAUG_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    def folder(name):
        if not (SHARED_DATA / name).is_dir():
            pytest.skip(f"the {name} data set is not in {SHARED_DATA}")
        return SHARED_DATA / name

    return folder


@pytest.fixture(scope="session")
def segaug_command():
    """Run the command line in a process of its own, as a user would."""

    def run(*words, **options):
        command = [sys.executable, "-m", "segaug", *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, **options)

    return run


@pytest.fixture(scope="session")
def device():
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
