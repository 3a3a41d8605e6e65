"""Finds a pretrained model's files, by its name on the Hugging Face hub or in a folder.

The hub's libraries are imported where they are used, so that a model with random weights runs without them.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rgtensor import nn


class Pretrained:
    is_quantized = False

    def __init__(self, name: str, activations: str = "float32") -> None:
        """`activations` is for the weights that are quantised, as in `nn.quantize`."""
        if Path(name).is_file():
            raise ValueError(f"{name} is a file: give a name on the hub, or a folder such as finetune.py --save writes")
        self.name, self.activations = name, activations
        self.config = self.settings("config.json")

    def file(self, filename: str) -> Path:
        from huggingface_hub import hf_hub_download

        folder = Path(self.name)
        path = folder / filename if folder.is_dir() else Path(hf_hub_download(self.name, filename))
        if not path.is_file():
            raise FileNotFoundError(f"the model's folder has no {path}")
        return path

    def optional_file(self, filename: str) -> Path | None:
        from huggingface_hub.errors import EntryNotFoundError

        try:
            return self.file(filename)
        except (FileNotFoundError, EntryNotFoundError):
            return None

    def settings(self, filename: str) -> dict[str, Any]:
        try:
            return json.loads(self.file(filename).read_bytes())
        except json.JSONDecodeError as error:
            raise ValueError(f"{self.file(filename)} is not JSON: {error}") from None

    def require(self, **settings: Any) -> None:
        """Refuses a model that is built in another way. A setting that it leaves out has the value given here."""
        for key, value in settings.items():
            if self.config.get(key, value) != value:
                raise ValueError(f"{self.name} has {key}={self.config[key]}, and this example needs {value}")

    def tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        return Tokenizer.from_file(str(self.file("tokenizer.json")))

    def chat_format(self) -> dict[str, Any]:
        """The `chat_template`, and the tokens that it may name, such as `eos_token`."""
        stored = self.settings("tokenizer_config.json")
        tokens = {key: each for key, each in stored.items() if key.endswith("_token")}
        template = stored.get("chat_template") or self.file("chat_template.jinja").read_text("utf-8")
        if isinstance(template, list):
            template = next(each["template"] for each in template if each["name"] == "default")
        texts = {key: each["content"] if isinstance(each, dict) else each for key, each in tokens.items()}
        return {"chat_template": template, **texts}

    def weights(self) -> Path:
        """What `safe_load` takes: a folder, a file, or an index whose shards have been downloaded."""
        if Path(self.name).is_dir():
            return Path(self.name)
        if whole := self.optional_file("model.safetensors"):
            return whole
        for shard in set(self.settings("model.safetensors.index.json")["weight_map"].values()):
            self.file(shard)
        return self.file("model.safetensors.index.json")

    def load_into(self, model: object, optional_prefix: str = "") -> None:
        stored = nn.state.safe_load(self.weights())
        weights = {name.removeprefix(optional_prefix): tensor for name, tensor in stored.items()}
        nn.state.load_state_dict(model, weights)


def run_reporting_errors(main: Callable[[], None]) -> None:
    try:
        main()
    except (OSError, ValueError, KeyError) as error:
        raise SystemExit(f"error: {error}") from None
    except KeyboardInterrupt:
        raise SystemExit("stopped") from None
