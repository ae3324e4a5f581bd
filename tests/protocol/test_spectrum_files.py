import numpy as np
import pytest

from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.recipes.spectrum_file import read_spectrum

LINES = ((20.5, 0.125), (21.5, 0.5), (22.5, 0.375))


def read(tmp_path, text):
    (tmp_path / "s.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_spectrum(tmp_path / "s.csv")


@pytest.mark.parametrize(
    "text",
    [
        "20.5,1\n21.5,4\n22.5,3",
        "\ufeffTube 2, 100 kVp\r\n\r\nEnergy (keV),Photons\r\n20.5,1\r\n,\r\n21.5,4\r\n22.5,3\r\n",
        "keV;Photonen;\n20,5;0,5;\n21,5;2;\n22,5;1,5;\n",
        '"keV","N"\n"20,5","1"\n"21,5","4"\n"22,5","3"\n',
        "# keV counts\n  22.5   3.0E+00\n  21.5   4.0E+00\n  20.5   1.0E+00 # first\n",
        "kVp,100\n12,degrees\nkeV,N,note\n20.5,1,checked\n21.5,4,\n22.5,3,",
        "20,5 1\n21,5 4\n22,5 3",
        "E/MeV\tfluence\n0.0205\t1\n0.0215\t4\n0.0225\t3\n0.0235\t0",
        "Counts, Energy [eV]\n1, 20500\n4, 21500\n3, 22500",
    ],
)
def test_a_spectrum_as_people_save_it(tmp_path, text):
    assert read(tmp_path, text) == LINES


def test_the_header_says_what_uneven_rows_mean(tmp_path):
    rows = "10,1\n20,1\n40,1\n"
    assert [n for _, n in read(tmp_path, "keV,photons\n" + rows)] == pytest.approx(
        [1 / 3] * 3, 1e-5
    )
    per_kev = [n for _, n in read(tmp_path, "keV,photons / keV\n" + rows)]
    assert per_kev == pytest.approx(np.array([10, 15, 20]) / 45, 1e-5)


def test_a_long_spectrum_is_merged_and_keeps_its_mean(tmp_path):
    kev = np.linspace(5, 400, 8192)
    lines = np.array(read(tmp_path, "\n".join(f"{e},{400 - e}" for e in kev)))
    assert len(lines) <= 2048
    assert lines[:, 0] @ lines[:, 1] == pytest.approx(np.average(kev, weights=400 - kev), rel=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows of two numbers"),
        ("10,1\n20,1\n40,1", "unevenly spaced.*per keV"),
        ("10,1\n20,n/a\n30,1", "line 2 should hold two numbers"),
        ("keV,a,b\n10,1,2", "line 2 should hold two numbers"),
        ("keV,N\n#N/A,1\n20,2\n30,1", "line 2 should hold two numbers"),
        ("10;980\n20;1,250", "1,250 may hold a decimal mark or a thousands separator"),
        ("10,1\n20,-1", "negative"),
        ("10,1\n10,2", "10 stands twice"),
        ("20000,1\n30000,1", "from 1 to 800 keV.*20000 to 30000.*eV, keV or MeV"),
        ("0.5,1\n1,1\n1.5,1", "eV, keV or MeV"),
        ("0.02,1\n0.03,1", "from 1 to 800 keV"),
        ("10,1".encode("utf-16"), "UTF-8"),
        pytest.param(" " * 2**23, "over 4 MiB", id="huge"),
    ],
)
def test_what_is_no_spectrum_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_a_job_carries_the_spectrum_and_not_its_path(tmp_path):
    read(tmp_path, "20.5,1\n21.5,4\n22.5,3")
    (tmp_path / "r.toml").write_text('[phantom]\nmaterials = ["Al"]\n[[spectra]]\nfile = "s.csv"')
    job = Job.load(tmp_path / "r.toml")
    assert job.recipe.spectra[0].lines == LINES and "s.csv" not in job.recipe_json
    job.save(tmp_path / "run" / "recipe.toml")
    assert load_recipe(tmp_path / "run" / "recipe.toml") == job.recipe
