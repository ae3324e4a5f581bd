from .generator.models.model import Material as Material, ObjectModel as ObjectModel
from .generator.source import TupleSource as TupleSource
from .protocol.errors import InputError as InputError, XrayfeedError as XrayfeedError
from .protocol.recipes.job import save_recipe as save_recipe
from .protocol.recipes.loading import load_recipe as load_recipe, preset_names as preset_names
from .protocol.recipes.recipe import Recipe as Recipe
from .protocol.wire.keys import make_keys as make_keys
from .trainer import TupleStream as TupleStream
from .workflows.benchmarking import Benchmark as Benchmark, bench as bench
from .workflows.detection_limits import Pod as Pod, PodCurve as PodCurve, pod as pod
from .workflows.diagnosis import Diagnosis as Diagnosis, doctor as doctor
from .workflows.evaluation import Evaluation as Evaluation, evaluate as evaluate
from .workflows.exporting import DataSet as DataSet, OnnxFile as OnnxFile, export as export
from .workflows.inspecting import Description as Description, inspect as inspect
from .workflows.modelling import BuiltModel as BuiltModel, build_model as build_model
from .workflows.physics import (
    Attenuation as Attenuation,
    Beam as Beam,
    material as material,
    material_names as material_names,
    spectrum as spectrum,
)
from .workflows.predicted_defects import Prediction as Prediction, Predictions as Predictions
from .workflows.predicted_fractions import FractionMaps as FractionMaps
from .workflows.predicting import predict as predict
from .workflows.previewing import Preview as Preview, preview as preview
from .workflows.runs import Run as Run, Scores as Scores, load_run as load_run
from .workflows.scans import (
    Calibration as Calibration,
    Comparison as Comparison,
    Reconstruction as Reconstruction,
    calibrate as calibrate,
    compare as compare,
    reconstruct as reconstruct,
)
from .workflows.serving import (
    PoolStatus as PoolStatus,
    Service as Service,
    serve as serve,
    status as status,
)
from .workflows.training import train as train
