"""One model for each drop-in takes a training step. `make models` runs them all."""

import pytest

from tests_clients.models import report
from tests_clients.models.repositories import Repositories, models


@pytest.mark.usefixtures("scans")
@pytest.mark.parametrize("name", [name for name, model in models().items() if model.tested])
def test_a_model_runs_as_the_table_says(tmp_path, name):
    (result,) = Repositories(tmp_path).check([name])
    assert result.runs, result.remark
    assert result == report.load()[result.toolbox, name]
