from dataclasses import replace

import torch

import vit_deploy
from tests.helpers import TRAINED
from vit_deploy.compiler.cpu_int8 import round_input
from vit_deploy.compiler.options import ExportOptions
from vit_deploy.compiler.quantize import quantize
from vit_deploy.compiler.rounding import INT7
from vit_deploy.compiler.sensitivity import harm_by_layer
from vit_deploy.model.rewrite import rewrite
from vit_deploy.sources.source import load_source


def test_the_first_and_last_attention_outputs_are_rounded_better_than_by_one_range(
    trained_bundle, photos
):
    model = rewrite(load_source(TRAINED, ExportOptions()).model)
    read = vit_deploy.load(trained_bundle).preprocess
    inputs = torch.stack([torch.from_numpy(read(file)) for file in sorted(photos.iterdir())[:48]])
    plan = quantize(model, inputs[:32], [INT7])[INT7]
    ours = {name: plan[name] for name in ("blocks.0.attn.proj", "blocks.11.attn.proj")}
    fixed = {
        name: replace(
            layer, input=replace(layer.input, peak=1.5 * float(layer.input.observed.max()))
        )
        for name, layer in ours.items()
    }
    found, usual = (
        harm_by_layer(model, each, round_input, inputs[32:], "classes") for each in (ours, fixed)
    )
    assert all(found[name] < 0.6 * usual[name] for name in ours), (found, usual)
