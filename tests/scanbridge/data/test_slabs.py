import numpy as np
import torch
from helpers import make_plan, save
from monai.transforms import Compose

from scanbridge.sampling.cache import VolumeCache
from scanbridge.sampling.slabs import SlabSampler
from scanbridge.transforms import LoadScand, RandSlabAffined

CPU = torch.device("cpu")


def sampler(tmp_path, image, label=None, augment=None, foreground=0.0, **geometry):
    plan = make_plan(**geometry)
    item = {"image": save(tmp_path / "image.nii", image.astype(np.float32))}
    if label is not None:
        item["label"] = save(tmp_path / "label.nii", label.astype(np.uint8))
    cache = VolumeCache([item], Compose([LoadScand(with_label=True)]), plan, tmp_path / "cache")
    return SlabSampler(cache, plan, augment or RandSlabAffined(plan.geometry.patch, 0, 0, 0, 0, 0), 32, foreground)


def test_a_slab_is_three_neighbours_labelled_by_the_middle_one(tmp_path):
    numbers = np.indices((6, 16, 16))[0]
    batch = sampler(tmp_path, numbers, numbers).batch(np.random.RandomState(0), CPU)
    assert batch["image"].shape == (32, 1, 3, 16, 16)
    middle = batch["label"][:, :, :1, :1]
    assert set(middle.flatten().tolist()) == set(range(6))
    expected = (middle + torch.tensor([-1, 0, 1]).view(1, 3, 1, 1)).clamp(0, 5).float()
    torch.testing.assert_close(batch["image"][:, 0], expected.expand(32, 3, 16, 16))


def test_augmentation_moves_image_and_label_together(tmp_path):
    label = np.zeros((3, 40, 24))
    label[:, 10:22, 5:15] = 1
    augment = RandSlabAffined((32, 16), intensity=0)
    batch = sampler(tmp_path, label, label, augment, patch=[3, 32, 16]).batch(np.random.RandomState(0), CPU)
    assert ((batch["image"][:, :, 1] > 0.5) != batch["label"]).float().mean() < 0.005
    assert len(set(batch["label"].sum(dim=(1, 2, 3)).tolist())) > 10


def test_slabs_stay_in_the_field_around_the_labels(tmp_path):
    label = np.zeros((30, 60, 60))
    label[20:24, 40:48, 8:16] = 1
    image = np.full(label.shape, 9.0)
    image[17:27, 36:52, 4:20] = 1
    batch = sampler(tmp_path, image, label, field=[10, 16, 16]).batch(np.random.RandomState(0), CPU)
    torch.testing.assert_close(batch["image"], torch.ones_like(batch["image"]))


def test_foreground_sampling_finds_a_small_structure(tmp_path):
    label = np.zeros((30, 60, 60))
    label[5, 50, 50] = 1
    batch = sampler(tmp_path, label, label, foreground=1.0).batch(np.random.RandomState(0), CPU)
    assert batch["label"].sum(dim=(1, 2, 3)).tolist() == [1] * 32


def test_a_changed_file_is_not_served_from_the_cache(tmp_path):
    ramp = np.indices((4, 16, 16))[0]
    assert sampler(tmp_path, ramp).dataset.volume(0).image.max() == 3
    assert sampler(tmp_path, 2 * ramp).dataset.volume(0).image.max() == 6
