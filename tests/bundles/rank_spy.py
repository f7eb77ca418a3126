"""Runs inside each rank of `test_multi_process`, and notes its batches, its weights and the files that it writes."""

import os
import sys

import torch
from ignite.engine import Events

from scanbridge.sampling.slabs import SlabSampler


def all_weights(trainer):
    modules = {name: part for name, part in trainer.stateful().items() if isinstance(part, torch.nn.Module)}
    return {name: value.clone() for name, value in torch.nn.ModuleDict(modules).state_dict().items()}


class Spy:
    def __init__(self, die_at):
        self.die_at, self.batches, self.written = die_at, [], []
        self.around = os.path.dirname(os.getcwd())
        sys.addaudithook(self.note_writing)

    def note_writing(self, event, arguments):
        writes = event == "os.rename" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if writes and str(arguments[0]).startswith(self.around):
            self.written.append(str(arguments[0]))

    def run(self, trainer, network):
        draw = SlabSampler.batch

        def noted(*arguments):
            batch = draw(*arguments)
            self.batches.append(batch["image"].double().sum().item())
            return batch

        if hasattr(trainer, "sources"):  # the translator's mean Gram matrices are the same on all ranks, by design
            trainer.sources.batch = noted.__get__(trainer.sources)
        else:
            SlabSampler.batch = noted
        if self.die_at:
            trainer.add_event_handler(Events.ITERATION_STARTED(once=self.die_at), lambda: os._exit(1))
        start = all_weights(trainer)
        trainer.run()
        seen = {"batches": self.batches, "written": list(self.written), "start": start, "end": all_weights(trainer)}
        torch.save(seen | {"network": network.state_dict()}, f"rank{os.environ['RANK']}.pt")
