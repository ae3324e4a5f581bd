"""A GPU is compared with the CPU once, and a difference is an error."""

import pytest

from xrayfeed.generator import self_test
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.errors import DeviceError

pytestmark = pytest.mark.small_gpu


@pytest.fixture
def untested(gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(self_test, "cache_folder", lambda: tmp_path)
    return gpu


@pytest.fixture
def miscalculating(untested, monkeypatch):
    from xrayfeed.generator.compute.gpu_renderer import GpuRenderer

    def render(self, drawn, render=GpuRenderer.render):
        batch = render(self, drawn)
        return batch | {"image": 1.001 * batch["image"]}

    monkeypatch.setattr(GpuRenderer, "render", render)
    return untested


def test_it_runs_once_for_each_card_driver_and_code(untested, monkeypatch):
    runs, run, found = [], self_test.run, self_test.survey()
    monkeypatch.setattr(self_test, "run", lambda *given: runs.append(run(*given)))

    def runs_for(recipe):
        before = len(runs)
        self_test._passed.clear()
        self_test.require(load_recipe(recipe), 0)
        return len(runs) - before

    assert [runs_for(name) for name in ("demo", "demo", "clay", "demo-ct", "mg-al")] == [
        1,
        0,
        0,
        1,
        0,
    ]
    other_card = found._replace(cards=(found.cards[0]._replace(uuid="another"),))
    for survey in (other_card, found._replace(driver=found.driver + 10)):
        monkeypatch.setattr(self_test, "survey", lambda survey=survey, **_: survey)
        assert runs_for("demo") == 1
    monkeypatch.setattr(self_test, "code_digest", lambda: "another")
    assert runs_for("demo") == 1 and max(runs) < 1e-4


@pytest.mark.parametrize("preset", ["demo", "demo-ct"])
def test_a_gpu_that_is_off_by_a_thousandth_feeds_nobody(miscalculating, preset):
    for _ in range(2):
        with pytest.raises(DeviceError, match=r"`image` differs by 0.1 %.*XRAYFEED_DEVICE=cpu"):
            TupleSource(preset, miscalculating)


def test_doctor_shows_the_same_check(miscalculating, monkeypatch):
    from xrayfeed.workflows import diagnosis as doctor

    with pytest.raises(DeviceError, match="does not make the same tuples as the CPU"):
        doctor._self_test()
    monkeypatch.undo()
    assert "cuda:0 makes the CPU's tomograms within" in doctor._self_test()
