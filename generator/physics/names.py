"""The names that materials go by, beyond xraylib's own."""

from typing import NamedTuple


class Alloy(NamedTuple):
    """A nominal composition: the percentages by mass that are added to a base metal."""

    names: tuple[str, ...]
    base: str
    percent: dict[str, float]
    density_g_cm3: float


ALLOYS = (
    Alloy(("Ti64", "Ti-6Al-4V", "TiAl6V4", "Ti grade 5"), "Ti", {"Al": 6, "V": 4}, 4.43),
    Alloy(("AlSi10Mg", "Al-Si"), "Al", {"Si": 10, "Mg": 0.35}, 2.67),
    Alloy(("AlSi7Mg", "A356"), "Al", {"Si": 7, "Mg": 0.35}, 2.68),
    Alloy(("AlSi12",), "Al", {"Si": 12}, 2.66),
    Alloy(("Al 6061", "6061"), "Al", {"Mg": 1, "Si": 0.6, "Cu": 0.28, "Cr": 0.2}, 2.70),
    Alloy(("AZ91",), "Mg", {"Al": 9, "Zn": 0.7, "Mn": 0.2}, 1.81),
    # Published densities run from 7.0 to 8.5. This is the one at which the metals' volumes add up.
    Alloy(("Nordic gold", "CuAl5Zn5Sn1"), "Cu", {"Al": 5, "Zn": 5, "Sn": 1}, 7.923),
    Alloy(("brass", "CuZn37"), "Cu", {"Zn": 37}, 8.44),
    Alloy(("bronze", "CuSn8"), "Cu", {"Sn": 8}, 8.80),
    Alloy(("mild steel", "steel", "S235", "1018"), "Fe", {"Mn": 0.75, "C": 0.18}, 7.85),
    Alloy(("C45", "1045"), "Fe", {"Mn": 0.65, "C": 0.45, "Si": 0.25}, 7.85),
    Alloy(
        ("42CrMo4", "4140"),
        "Fe",
        {"Cr": 1.05, "Mn": 0.75, "C": 0.42, "Si": 0.25, "Mo": 0.22},
        7.85,
    ),
    Alloy(
        ("stainless 304", "stainless steel", "304", "304L", "SS304", "1.4301"),
        "Fe",
        {"Cr": 19, "Ni": 9.25, "Mn": 1, "Si": 0.5},
        7.93,
    ),
    Alloy(
        ("stainless 316", "316", "316L", "SS316", "SS316L", "1.4401", "1.4404"),
        "Fe",
        {"Cr": 17, "Ni": 12, "Mo": 2.5, "Mn": 1, "Si": 0.5},
        8.00,
    ),
    Alloy(("cast iron",), "Fe", {"C": 3.3, "Si": 2, "Mn": 0.7}, 7.20),
    Alloy(
        ("Inconel 718", "IN718"),
        "Ni",
        {"Cr": 19, "Fe": 18.5, "Nb": 5.1, "Mo": 3, "Ti": 0.9, "Al": 0.5},
        8.19,
    ),
)

# A typical composition.
ROCKS = (
    Alloy(
        ("granite", "stone"),
        "O",
        {"Si": 33.7, "Al": 7.6, "K": 3.4, "Na": 2.7, "Fe": 2.2, "Ca": 1.3, "Mg": 0.4, "Ti": 0.2},
        2.65,
    ),
)

# Those that NIST does not list: the repeating unit, and a typical density in g/cm3.
PLASTICS = {
    "ABS": ("C15H17N", 1.05),
    "PEEK": ("C19H12O3", 1.30),
    "PLA": ("C3H4O2", 1.24),
    "PPS": ("C6H4S", 1.35),
}

# Other names for an element's symbol or a NIST compound.
ALIASES = {
    "Ag": ("silver",),
    "Al": ("aluminium", "aluminum"),
    "Au": ("gold",),
    "Be": ("beryllium",),
    "C": ("carbon", "graphite"),
    "Co": ("cobalt",),
    "Cr": ("chromium",),
    "Cu": ("copper",),
    "Fe": ("iron",),
    "Mg": ("magnesium",),
    "Mo": ("molybdenum",),
    "Ni": ("nickel",),
    "Pb": ("lead",),
    "Si": ("silicon",),
    "Sn": ("tin",),
    "Ti": ("titanium",),
    "W": ("tungsten",),
    "Zn": ("zinc",),
    "Adipose Tissue (ICRP)": ("fat",),
    "Air, Dry (near sea level)": ("air",),
    "Aluminum Oxide": ("Al2O3", "alumina"),
    "Bismuth Germanium oxide": ("BGO",),
    "Bone, Cortical (ICRP)": ("bone",),
    "Cadmium Telluride": ("CdTe",),
    "Cadmium Tungstate": ("CdWO4",),
    "Calcium Carbonate": ("CaCO3",),
    "Cesium Iodide": ("CsI", "caesium iodide"),
    "Concrete, Portland": ("concrete",),
    "Gadolinium Oxysulfide": ("Gd2O2S", "GOS", "gadox"),
    "Gallium Arsenide": ("GaAs",),
    "Glass, Plate": ("glass",),
    "Kapton Polyimide Film": ("Kapton",),
    "Muscle, Skeletal": ("muscle", "meat"),
    "Nylon, type 6 and type 6/6": ("nylon", "PA6", "PA66"),
    "Polycarbonate (Makrolon, Lexan)": ("polycarbonate", "PC"),
    "Polyethylene": ("PE",),
    "Polyethylene Terephthalate (Mylar)": ("PET",),
    "Polymethyl Methacralate (Lucite, Perspex)": ("PMMA", "acrylic"),
    "Polyoxymethylene": ("POM",),
    "Polypropylene": ("PP",),
    "Polystyrene": ("PS",),
    "Polytetrafluoroethylene (Teflon)": ("PTFE",),
    "Polyvinyl Chloride": ("PVC",),
    "Rubber, Natural": ("rubber",),
    "Sodium Iodide": ("NaI",),
    "Water, Liquid": ("water", "H2O"),
}
