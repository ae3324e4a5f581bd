import json

import pytest
import safetensors.torch
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.splits import TEST_START, VALIDATION_START
from xrayfeed.trainer import TupleStream
from xrayfeed.trainer.checkpoints import load_checkpoint
from xrayfeed.trainer.evaluation.scoring import evaluate
from xrayfeed.trainer.networks.building import build_network
from xrayfeed.trainer.training.augmentation import Augmentation
from xrayfeed.trainer.training.run import TrainingRun


def train(tiny, folder, device="cpu", changes=None, **training):
    training = {"network": "test_resnet", "validation_tuples": 64, "batch_size": 16} | training
    recipe = load_recipe(tiny, {"training": training} | (changes or {}))
    stream = TupleStream(recipe, recipe.training.batch_size, workers=0, device=device)
    run = TrainingRun(stream)
    return stream, run, run.fit(folder)


def test_a_classifier_learns_and_its_checkpoints_give_the_same_scores(tiny, tmp_path, torch_device):
    changes = {"foreign_objects.counts": [0, 2], "object.mu_per_mm": {"stone": 0.2}}
    stream, run, summary = train(
        tiny, tmp_path, torch_device, changes, steps=130, validate_every=50, learning_rate=0.01
    )
    assert summary["accuracy"] > 0.9
    assert summary == json.loads((tmp_path / "summary.json").read_text())
    assert 0 < summary["wait_share"] < 1

    last = load_checkpoint(tmp_path / "last.safetensors")
    assert (last.step, last.next_index) == (130, 130 * 16)
    best = load_checkpoint(tmp_path)
    assert evaluate(best.network, stream, 64).result()["confusion"] == summary["confusion"]
    validated = torch.cat([batch["index"] for batch in run.validation])
    assert stream.state_dict()["next_index"] < VALIDATION_START <= validated.min()
    assert validated.max() < TEST_START

    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    losses = {event.step: event.value for event in events.Scalars("validation/loss")}
    assert list(losses) == [50, 100, 130]
    assert best.step == min(losses, key=losses.get)
    assert len(events.Scalars("data/wait_share")) == 13


@pytest.mark.slow
def test_a_segmenter_learns_at_an_odd_size(tiny, tmp_path, torch_device):
    changes = {"object.mu_per_mm": {"stone": 0.2}}
    *_, summary = train(
        tiny,
        tmp_path,
        torch_device,
        changes,
        task="segment",
        steps=120,
        learning_rate=0.01,
        quarter_turns=True,
        shift_pixels=2,
    )
    assert summary["iou"] > 0.5


def test_a_network_takes_a_channel_for_each_spectrum(tiny, tmp_path):
    changes = {
        "noise": None,
        "spectra": [{"kvp": kvp, "filters_mm": {"Al": 2}} for kvp in (60, 120)],
        "object.materials": {"clay": "water", "stone": "Ti"},
        "foreign_objects.counts": [0, 2],
    }
    stream, _, summary = train(tiny, tmp_path, changes=changes, steps=130, learning_rate=0.01)
    assert next(iter(stream))["image"].shape == (16, 2, 24, 31)
    assert summary["accuracy"] > 0.9


def test_training_stops_early_when_validation_stops_improving(tiny, tmp_path):
    *_, summary = train(
        tiny, tmp_path, optimizer="sgd", learning_rate=0.5, validate_every=2, patience=3
    )
    assert summary["steps"] == summary["best_step"] + 2 * 3


def test_training_stops_at_its_time_limit(tiny, tmp_path):
    *_, summary = train(tiny, tmp_path, steps=10**7, validate_every=10**6, minutes=0.01)
    assert summary["best_step"] == summary["steps"] < 10**4


@pytest.mark.parametrize("preset", ["clay", "avocado"])
def test_the_papers_presets_use_efficientnet_b4(preset):
    recipe = load_recipe(preset)
    network = build_network(recipe).eval()
    assert network.body.pretrained_cfg["architecture"] == "efficientnet_b4"
    assert network(torch.zeros(1, 1, 95, 119)).shape == (1, len(recipe.class_names))


def test_masks_move_with_their_images(tiny):
    torch.manual_seed(0)
    augment = Augmentation(
        load_recipe(tiny, {"training": {"quarter_turns": True, "shift_pixels": 5}})
    )
    mask = torch.zeros(8, 1, 24, 31, dtype=torch.uint8)
    mask[..., 8:10, 9:14] = 1
    places = set()
    for _ in range(10):
        image, moved = augment(mask * 3.0, mask)
        assert torch.equal(image, moved * 3) and (moved.sum(dim=(1, 2, 3)) == 10).all()
        places |= {tuple(each.nonzero()[0].tolist()) for each in moved}
    assert len(places) > 40


def test_scores_against_a_count_by_hand(tiny):
    classifier = build_network(tiny)
    classifier.forward = lambda image: torch.eye(3)[[0, 1, 1, 0]]
    score = classifier.new_score(tiny)
    score.add({"image": None, "label": torch.tensor([0, 1, 2, 2])})
    assert score.result()["accuracy"] == 0.5
    assert score.result()["confusion"] == [[1, 0, 0], [0, 1, 0], [1, 1, 0]]

    segmenter = build_network(load_recipe(tiny, {"training.task": "segment"}))
    segmenter.forward = lambda image: torch.tensor([[[[1.0, 1, -1, -1, -1]]]])
    score = segmenter.new_score(tiny)
    score.add({"image": None, "mask": torch.tensor([[[[0, 1, 1, 1, 0]]]])})
    assert score.result()["iou"] == 1 / 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"training.network": "efficientnet-b4"}, "timm model, such as efficientnet_b4"),
        ({"training.task": "segment", "training.decoder": "vnet"}, "allowed: unet"),
        ({"training.network": "test_vit"}, "test_vit cannot take images of 24 x 31"),
        ({"foreign_objects": None}, "no defect to learn"),
        ({"foreign_objects.counts": [1]}, "one class"),
        ({"training.shift_pixels": 20}, "a quarter of the image, 6"),
    ],
)
def test_what_cannot_be_trained_is_refused(tiny, change, message):
    with pytest.raises(InputError, match=message):
        TrainingRun(TupleStream(load_recipe(tiny, change), workers=0))


def test_foreign_and_newer_checkpoints_are_refused(tmp_path):
    path, header = tmp_path / "c.safetensors", {"format": "xrayfeed-checkpoint", "version": 3}
    safetensors.torch.save_file({}, path, {"xrayfeed": json.dumps(header)})
    with pytest.raises(InputError, match=r"version 3.*version 2; upgrade"):
        load_checkpoint(path)
    torch.save({}, path)
    with pytest.raises(InputError, match="not an xrayfeed checkpoint"):
        load_checkpoint(path)
