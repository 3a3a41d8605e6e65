"""Says what a picture shows, with ResNet-50."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from PIL import Image, ImageOps
from pretrained import Pretrained, run_reporting_errors
from rgtensor import Tensor, jit, nn


class Convolution:
    def __init__(self, inputs: int, outputs: int, size: int = 1, stride: int = 1) -> None:
        self.convolution = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
        self.normalization = nn.BatchNorm(outputs)

    def __call__(self, x: Tensor) -> Tensor:
        return self.normalization(self.convolution(x))


class Bottleneck:
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        inner = outputs // 4
        self.layer = [Convolution(inputs, inner), Convolution(inner, inner, 3, stride), Convolution(inner, outputs)]
        self.shortcut = Convolution(inputs, outputs, 1, stride) if inputs != outputs or stride > 1 else None

    def __call__(self, x: Tensor) -> Tensor:
        narrow, mix, widen = self.layer
        return (widen(mix(narrow(x).relu()).relu()) + (self.shortcut(x) if self.shortcut else x)).relu()


class ResNet:
    def __init__(self, config: dict[str, Any]) -> None:
        width, stages = config["embedding_size"], []
        self.embedder = {"embedder": Convolution(3, width, 7, 2)}
        for depth, outputs in zip(config["depths"], config["hidden_sizes"]):
            first = Bottleneck(width, outputs, 2 if stages else 1)
            stages.append({"layers": [first, *(Bottleneck(outputs, outputs, 1) for _ in range(depth - 1))]})
            width = outputs
        self.encoder = {"stages": stages}
        self.classifier = [lambda x: x.mean((2, 3)), nn.Linear(width, len(config["id2label"]))]

    @classmethod
    def load(cls, source: Pretrained) -> "ResNet":
        source.require(model_type="resnet", layer_type="bottleneck", hidden_act="relu")
        source.require(downsample_in_first_stage=False, downsample_in_bottleneck=False)
        model = cls(source.config)
        source.load_into(model, "resnet.")
        return model

    @jit
    def __call__(self, images: Tensor) -> Tensor:
        x = self.embedder["embedder"](images).relu().max_pool2d(3, stride=2, padding=1)
        for stage in self.encoder["stages"]:
            x = x.sequential(stage["layers"])
        return x.sequential(self.classifier)


def load_image(path: Path, settings: dict[str, Any]) -> npt.NDArray[np.float32]:
    """The upright picture's centre, as the model saw pictures in training."""
    with Image.open(path) as stored:
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    side = settings["size"]["shortest_edge"] if isinstance(settings["size"], dict) else settings["size"]
    width, height = (int(side / settings["crop_pct"]) * size // min(image.size) for size in image.size)
    left, top = (width - side) // 2, (height - side) // 2
    centre = image.resize((width, height), Image.Resampling.BICUBIC).crop((left, top, left + side, top + side))
    return np.float32((np.asarray(centre) / 255 - settings["image_mean"]) / settings["image_std"]).transpose(2, 0, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path)
    parser.add_argument("--model", default="microsoft/resnet-50", help="a name on the hub, or a folder")
    options = parser.parse_args()

    source = Pretrained(options.model)
    pixels = load_image(options.image, source.settings("preprocessor_config.json"))
    chances = ResNet.load(source)(Tensor(pixels[None]))[0].softmax()
    for chance, label in zip(*(part.tolist() for part in chances.topk(min(5, len(chances))))):
        print(f"{100 * chance:5.1f}%  {source.config['id2label'][str(label)]}")


if __name__ == "__main__":
    run_reporting_errors(main)
