import pytest

from tests.deploy.charts import Helm


@pytest.fixture(scope="session")
def helm(tmp_path_factory):
    return Helm(tmp_path_factory.mktemp("helm"))


@pytest.fixture(scope="session")
def everything(helm):
    """The application chart with every optional object."""
    return helm.render(base="everything")
