"""A training run with each optimiser, which the first release stopped and saved. That file must never change.

It was written by running this under that release, and also has the weights that it reached by going on.
"""

from pathlib import Path

import numpy as np
from rgtensor import Context, Tensor, nn

FIRST_VERSION = Path(__file__).with_name("checkpoint_v1.safetensors")
X = np.sin(np.arange(24, dtype=np.float32) ** 2).reshape(6, 4)
OPTIMIZERS = {
    "sgd": lambda params: nn.optim.SGD(params, 0.05, momentum=0.9),
    "lars": lambda params: nn.optim.LARS(params, 0.5, tcoef=0.1),
    "muon": lambda params: nn.optim.Muon(params, 0.05),
    "adam": lambda params: nn.optim.Adam(params, 0.05),
    "adamw": lambda params: nn.optim.AdamW(params, 0.05),
    "lamb": lambda params: nn.optim.LAMB(params, 0.05),
    "group": lambda params: nn.optim.OptimizerGroup(nn.optim.Adam(params[:1], 0.05), nn.optim.SGD(params[1:], 0.05)),
}


def new_runs():
    models = {name: [nn.Linear(4, 3, False), nn.BatchNorm(3), Tensor.tanh, nn.Linear(3, 2)] for name in OPTIMIZERS}
    return {
        name: {"model": model, "optimizer": OPTIMIZERS[name](nn.state.get_parameters(model))}
        for name, model in models.items()
    }


@Context(TRAINING=1)
def after_three_steps(runs):
    """The models' tensors."""
    for run in [*runs.values()] * 3:
        run["optimizer"].zero_grad()
        (Tensor(X).sequential(run["model"]) - Tensor(X[:, :2])).square().mean().backward()
        run["optimizer"].step()
    return nn.state.get_state_dict({name: run["model"] for name, run in runs.items()}, "later.")


if __name__ == "__main__":
    after_three_steps(runs := new_runs())
    stopped = {name: Tensor(tensor.numpy()) for name, tensor in nn.state.get_state_dict(runs).items()}
    nn.state.safe_save(stopped | after_three_steps(runs), FIRST_VERSION)
