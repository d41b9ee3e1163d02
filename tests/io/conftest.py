import pytest
from backends import require

LIBRARIES = {"las": "laspy", "laz": "laspy", "e57": "pye57", "feather": "pyarrow"}


@pytest.fixture
def file(tmp_path):
    """Gives the path for a name, having written any content. Skips without its library."""

    def make(name, content=None):
        if module := LIBRARIES.get(name.lower().rpartition(".")[2]):
            require(module)
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return make
