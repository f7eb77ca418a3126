"""The plain ways to train, which ours are measured against. They use the same networks, losses and schedules."""

from __future__ import annotations

import math

import numpy as np
import torch
from monai import transforms as T
from monai.data import CacheDataset, DataLoader
from monai.engines import SupervisedTrainer
from torch.nn import functional as F

from mmwhs_pnp.adversarial import AdversarialDamTrainer
from retouch_mdt.losses import DomainLoss, Features, Grams
from retouch_mdt.trainer import MDTTrainer
from scanbridge.networks import build_network
from scanbridge.runs.workflow import Workflow
from scanbridge.sampling.slabs import CANVAS
from scanbridge.training.averaging import update_average
from scanbridge.training.trainer import Losses


def stock_supervised_trainer(workflow: Workflow, steps: int) -> SupervisedTrainer:
    """MONAI's usual pipeline, tuned as its tutorials advise: cached volumes and cached foreground indices."""
    plan, ours, keys = workflow["plan"], workflow["augmentation"], ("image", "label")
    slices, *patch = plan.geometry.patch
    canvas = (slices, *(round(CANVAS * side) for side in patch))
    appearance = workflow["train#sampler"].appearance

    def with_random_appearance(sample: dict) -> dict:
        """MONAI has no such transform, so this is ours, on one sample."""
        image, label = (torch.as_tensor(sample[key]).as_subclass(torch.Tensor)[None] for key in keys)
        image = appearance({"image": image, "label": label.long()})["image"]
        return {"image": image[0].contiguous(), "label": label[:, slices // 2]}

    transform = T.Compose(
        [
            workflow["preprocessing"],
            T.SpatialPadd(keys, canvas, mode="edge"),
            T.FgBgToIndicesd("label"),
            T.SelectItemsd([*keys, "label_fg_indices", "label_bg_indices"]),
            T.RandCropByPosNegLabeld(
                keys, "label", canvas, 1, 2, fg_indices_key="label_fg_indices", bg_indices_key="label_bg_indices"
            ),
            T.SelectItemsd(keys),
            # Slices become channels. Random appearance needs the labels of all of them.
            T.Lambdad("image", lambda image: image[0].as_tensor()),
            T.Lambdad("label", lambda label: (label[0] if appearance else label[:, slices // 2]).as_tensor()),
            T.RandAffined(
                keys,
                patch,
                prob=1,
                rotate_range=math.radians(ours.rotate),
                shear_range=(ours.shear,) * 2,
                translate_range=[ours.shift * side for side in patch],
                scale_range=(ours.zoom,) * 2,
                mode=("bilinear", "nearest"),
                padding_mode="border",
                cache_grid=True,
            ),
            T.RandScaleIntensityd("image", ours.intensity, prob=1),
            T.RandShiftIntensityd("image", ours.intensity, prob=1),
            *([with_random_appearance] if appearance else []),
        ]
    ).flatten()
    dataset = CacheDataset(workflow["study"].source_items(plan), transform, progress=False, copy_cache=False)
    batch = workflow["batch_size"]
    sampler = torch.utils.data.RandomSampler(dataset, replacement=True, num_samples=steps * batch)
    network = build_network(plan).to(workflow["device"])
    optimizer = torch.optim.Adam(network.parameters(), workflow["learning_rate"], weight_decay=2 * workflow["l2"])
    loader = DataLoader(dataset, batch_size=batch, sampler=sampler)
    return SupervisedTrainer(workflow["device"], 1, loader, network, optimizer, workflow["loss"], decollate=False)


class PlainAdversarialTrainer(AdversarialDamTrainer):
    """Recomputes both domains for every critic update, and the target again for the DAM's."""

    def step(self, number: int, random: np.random.RandomState) -> Losses:
        self.dam.eval()
        with torch.no_grad():
            source, target = self._views(self.source, 0, number), self._views(self.target, self.route, number)
        scores = {name: (critic(source[name]), critic(target[name])) for name, critic in self.critics.items()}
        losses = {name: self.critic_loss(*pair) for name, pair in scores.items()}
        self.descend(self.critic_optimizer, self._weighted(losses))
        if number % self.critic_updates == 0:
            self.dam.train()
            losses |= self._update_dam(self._views(self.target, self.route, number))
            update_average(self.averaged.dam(self.route), self.dam, self.averaging, number // self.critic_updates)
        return losses


class PlainDomainLoss(DomainLoss):
    """Gram matrices as one weighted product over all pixels for each region."""

    def grams(self, features: Features, masks: torch.Tensor) -> Grams:
        result = {}
        for layer in self.layers:
            weights = F.adaptive_avg_pool2d(masks, (features[layer].shape[2], features[layer].shape[3])).flatten(2)
            weights = weights / weights.sum(dim=2, keepdim=True).clamp(min=1e-3)
            pixels = features[layer].flatten(2).mT
            result[layer] = torch.stack([(pixels * w[..., None]).mT @ pixels for w in weights.unbind(1)], dim=1)
        return result


class PlainMDTTrainer(MDTTrainer):
    """Runs each branch from the image on. With `reference_batches` at 0 it recomputes the target's Gram matrices."""

    def step(self, number: int, random: np.random.RandomState) -> Losses:
        source, targets = self.turns[(number - 1) % len(self.turns)]
        batch = self.draw(self.sources, source, random)
        image, masks, network = batch["image"], self.domain_loss.masks(batch["label"]), self.network.train()
        loss = self.identity_loss(network(image), image)
        for target in targets:
            start = self.histograms.to_target(image, target.route)
            translated = network.decode(network.transfer(network.encode(image), target.route), start)
            features = self.vgg(translated, self.layers)
            loss = loss + self.alpha[target.route] * self.domain_loss(features, masks, self._reference(target, random))
            if self.anatomy_loss:
                loss = loss + self.anatomy_loss(translated, features, start)
        self.descend(self.optimizer, loss, self.most_gradient)
        self.lr_scheduler.step()
        return {"loss": loss}
