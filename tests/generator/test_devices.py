"""The choice of device, against a driver that the test describes."""

import logging

import pytest

from xrayfeed.generator.compute import devices, gpu_survey
from xrayfeed.generator.compute.gpu_survey import Card, Survey
from xrayfeed.protocol.errors import DeviceError, InputError


class Driver:
    def __init__(self, result, capabilities, version):
        self.result, self.capabilities, self.version = result, capabilities, version

    def cuInit(self, _):
        return self.result

    def cuDeviceGetCount(self, count):
        count._obj.value = len(self.capabilities)
        return 0

    def cuDriverGetVersion(self, version):
        version._obj.value = self.version

    def cuDeviceGet(self, device, index):
        device._obj.value = index

    def cuDeviceGetName(self, name, *_):
        name.value = b"Card"

    def cuDeviceGetUuid(self, uuid, device):
        uuid.raw = bytes([device.value]) * 16

    def cuDeviceGetAttribute(self, value, which, device):
        value._obj.value = divmod(self.capabilities[device.value], 10)[which - 75]

    def cuGetErrorString(self, _, text):
        text._obj.value = b"driver mismatch"


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.delenv("XRAYFEED_DEVICE", raising=False)

    def install(result=0, cards=(), version=13000, toolkit=13):
        with monkeypatch.context() as patch:
            patch.setattr(gpu_survey.ctypes, "CDLL", lambda _: Driver(result, cards, version))
            found = gpu_survey.survey()
        monkeypatch.setattr(devices, "_survey_by_a_child", lambda _: found)
        monkeypatch.setattr(devices, "installed_toolkit", lambda: toolkit)

    return install


def test_every_gpu_is_taken_unless_some_are_named(driver, monkeypatch):
    driver(cards=[90] * 4)
    assert devices.choose_devices() == ["cuda:0", "cuda:1", "cuda:2", "cuda:3"]
    for typed in ("cuda:3,0", "3, 0", "CUDA:3,cuda:0,cuda:3"):
        assert devices.choose_devices(typed) == ["cuda:3", "cuda:0"]
    monkeypatch.setenv("XRAYFEED_DEVICE", "cpu")
    assert devices.choose_devices() == ["cpu"]
    driver(result=100)
    monkeypatch.delenv("XRAYFEED_DEVICE")
    assert devices.choose_devices() == ["cpu"]


@pytest.mark.parametrize(
    ("state", "wanted", "message"),
    [
        ({"result": 803}, "auto", r"803 \(driver mismatch\).*XRAYFEED_DEVICE=cpu"),
        ({"cards": [90], "toolkit": None}, "auto", r"pip install 'xrayfeed\[cuda\]'`;"),
        ({"cards": [61], "toolkit": None}, "auto", r"capability 6.1.*xrayfeed\[cuda12\]"),
        ({"cards": [90, 70]}, "auto", r"capability 7.0.*xrayfeed\[cuda12\].*has CUDA 13"),
        ({"cards": [86], "version": 12020}, "auto", r"CUDA 12.2.*xrayfeed\[cuda12\]"),
        ({"cards": [86], "version": 11080}, "auto", "CUDA 11.8.*a driver for CUDA 12"),
        ({"cards": [35], "toolkit": 12}, "auto", "needs compute capability 5.0"),
        ({"cards": [90]}, "0,1", "cuda:0,cuda:1 was asked for, but 1 NVIDIA GPUs are visible"),
        ({"result": 100}, "cuda", "0 NVIDIA GPUs are visible.*--gpus all"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_an_error(driver, state, wanted, message):
    driver(**state)
    with pytest.raises(DeviceError, match=message):
        devices.choose_devices(wanted)


def test_cuda_12_serves_old_and_new_cards_and_an_old_one_can_be_left_out(driver):
    driver(cards=[61, 90], toolkit=12)
    assert devices.choose_devices() == ["cuda:0", "cuda:1"]
    driver(cards=[61, 90])
    assert devices.choose_devices("cuda:1") == ["cuda:1"]


@pytest.mark.parametrize(
    ("capability", "version", "toolkits"),
    [(75, 13000, [13, 12]), (70, 13000, [12]), (90, 12080, [12]), (90, 11080, [])],
)
def test_the_newest_cuda_that_works_comes_first(capability, version, toolkits):
    assert Survey((Card("", "", capability),), version).toolkits() == toolkits


def test_an_unknown_device_is_named():
    with pytest.raises(InputError, match="cuda:0,2; got tpu"):
        devices.choose_devices("tpu")


def test_a_stream_with_its_own_pool_never_calls_the_driver(monkeypatch, tiny):
    from xrayfeed.trainer import TupleStream

    monkeypatch.delenv("XRAYFEED_DEVICE", raising=False)
    monkeypatch.setattr(gpu_survey, "survey", lambda: pytest.fail("cuInit ran in this process"))
    devices._survey_by_a_child.cache_clear()
    with TupleStream(tiny, 2, workers=1) as stream:
        assert len(next(iter(stream))["image"]) == 2


@pytest.mark.parametrize(
    ("toolkit", "setting", "level"),
    [(13, "", logging.WARNING), (13, "cpu", logging.INFO), (None, "", logging.INFO)],
)
def test_a_stream_says_where_it_generates(
    driver, monkeypatch, caplog, tiny, toolkit, setting, level
):
    from xrayfeed.trainer import TupleStream

    driver(result=100, toolkit=toolkit)
    monkeypatch.setattr(gpu_survey, "survey", Survey)
    monkeypatch.setattr(devices, "_KERNEL_DRIVER", devices.Path("/no such folder"))
    monkeypatch.setenv("XRAYFEED_DEVICE", setting)
    caplog.set_level(logging.INFO, "xrayfeed")
    next(iter(TupleStream(tiny, 1, workers=0)))
    [said] = caplog.records
    assert said.levelno == level and "generating on" in said.message and "cpu" in said.message
