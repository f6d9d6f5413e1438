import pytest
from simulated import scores

from faircover import ConformalPredictor


@pytest.fixture(scope="session")
def predictor():
    return ConformalPredictor().calibrate(*scores(2000))
