"""What the catalogue lacks: indexed updates, layers and optimisers, each beside its counterpart in PyTorch."""

from rgtensor import Context, Tensor, nn

from tests.catalogue.case import Case, floats, ints, positive

UPDATES, LAYERS, OPTIMISERS = [], [], []
table, rows, places = floats(5, 4), floats(7, 4), ints(7, low=0, high=5)

for name, ours, theirs, *inputs in [
    ("as_strided", lambda x: x.as_strided((3, 3), (2, 1), 1), None, table),
    ("assign", lambda x, y: x.clone().assign(y), lambda _, x, y: x.clone().copy_(y), table, table),
    ("at", lambda x, i, v: x.at[i].add(v), lambda _, x, i, v: x.index_add(0, i, v), table, places, rows),
    (
        "at max",
        lambda x, i, v: x.at[i].max(v),
        lambda _, x, i, v: x.scatter_reduce(0, i[:, None].expand(7, 4), v, "amax"),
        table,
        places,
        rows,
    ),
    (
        "at multiply",
        lambda x, i, v: x.at[i].multiply(v),
        lambda _, x, i, v: x.scatter_reduce(0, i[:, None].expand(7, 4), v, "prod"),
        table,
        places,
        rows,
    ),
    ("index_add", lambda x, i, v: x.index_add(i, v), lambda _, x, i, v: x.index_add(0, i, v), table, places, rows),
    (
        "index_update",
        lambda x, v: x.index_update(2, v),
        lambda t, x, v: t.cat([x[:2], v[None], x[3:]]),
        table,
        floats(4),
    ),
    (
        "segment_sum",
        lambda v, i: v.segment_sum(i, 5),
        lambda _, v, i: v.new_zeros(5, 4).index_add(0, i, v),
        rows,
        places,
    ),
    ("dynamic_slice", lambda x: x.dynamic_slice((1, 2), (3, 2)), lambda _, x: x[1:4, 2:], table),
    ("dynamic_slice_in_dim", lambda x: x.dynamic_slice_in_dim(1, 2, 1), lambda _, x: x[:, 1:3], table),
    (
        "dynamic_update_slice",
        lambda x, v: x.dynamic_update_slice(v, (2, 0)),
        lambda t, x, v: t.cat([x[:2], v]),
        rows,
        table,
    ),
    (
        "dynamic_update_slice_in_dim",
        lambda x, v: x.dynamic_update_slice_in_dim(v, 0, 0),
        lambda t, x, v: t.cat([v, x[5:]]),
        rows,
        table,
    ),
    ("dropout", Context(TRAINING=1)(lambda x: x.dropout(1e-9)), lambda _, x: x / (1 - 1e-9), table),
]:
    UPDATES.append(Case(name, ours, None, inputs, theirs))


def layer(name, arguments, counterpart, x, training=0, **weights):
    """`counterpart` takes PyTorch's functional module, the input and the weights."""

    @Context(TRAINING=training)
    def ours(x, *values):
        made = getattr(nn, name.split()[0])(*arguments)
        vars(made).update(zip(weights, values))
        return made(x)

    LAYERS.append(Case(name, ours, None, (x, *weights.values()), lambda t, *xs: counterpart(t.nn.functional, *xs)))


affine, signal, image = {"weight": floats(4), "bias": floats(4)}, floats(2, 4, 5), floats(2, 4, 3, 3)
layer("Linear", (5, 4), lambda f, *xs: f.linear(*xs), signal, weight=floats(4, 5), bias=floats(4))
layer("Conv1d", (4, 4, 2), lambda f, *xs: f.conv1d(*xs), signal, weight=floats(4, 4, 2), bias=floats(4))
layer("Conv2d", (4, 4, 2), lambda f, *xs: f.conv2d(*xs), image, weight=floats(4, 4, 2, 2), bias=floats(4))
layer(
    "ConvTranspose1d", (4, 4, 2), lambda f, *xs: f.conv_transpose1d(*xs), signal, weight=floats(4, 4, 2), bias=floats(4)
)
layer(
    "ConvTranspose2d",
    (4, 4, 2),
    lambda f, *xs: f.conv_transpose2d(*xs),
    image,
    weight=floats(4, 4, 2, 2),
    bias=floats(4),
)
layer("Embedding", (5, 4), lambda f, *xs: f.embedding(*xs), places, weight=table)
layer("LayerNorm", (4,), lambda f, x, *ws: f.layer_norm(x, (4,), *ws), table, **affine)
layer("LayerNorm2d", (4,), lambda f, x, *ws: f.layer_norm(x.movedim(1, 3), (4,), *ws).movedim(3, 1), image, **affine)
layer("GroupNorm", (2, 4), lambda f, x, *ws: f.group_norm(x, 2, *ws), image, **affine)
layer("InstanceNorm", (4,), lambda f, x, *ws: f.group_norm(x, 4, *ws), image, **affine)
layer("RMSNorm", (4,), lambda f, x, w: f.rms_norm(x, (4,), w, 1e-6), table, weight=floats(4))
for name, x in {"BatchNorm": table, "BatchNorm2d": image, "BatchNorm3d": floats(2, 4, 2, 1, 2)}.items():
    layer(name, (4,), lambda f, x, *ws: f.batch_norm(x, None, None, *ws, training=True), x, 1, **affine)
layer(
    "BatchNorm in use",
    (4,),
    lambda _, x, w, b, mean, variance: (x - mean) * ((variance + 1e-5).rsqrt() * w) + b,
    table,
    **affine,
    running_mean=floats(4),
    running_var=positive(4),
)


def remembered(x, hidden, cell, *weights):
    made = nn.LSTMCell(4, 2)
    made.weight_ih, made.weight_hh, made.bias_ih, made.bias_hh = weights
    return made(x, (hidden, cell))


LAYERS.append(
    Case(
        "LSTMCell",
        remembered,
        None,
        (table, floats(5, 2), floats(5, 2), floats(8, 4), floats(8, 2), floats(8), floats(8)),
        lambda t, x, hidden, cell, *weights: t.lstm_cell(x, (hidden, cell), *weights),
    )
)


def recurrent(name, gates):
    names = [f"{kind}_{side}_l0" for kind in ("weight", "bias") for side in ("ih", "hh")]

    def ours(x, *weights):
        made = getattr(nn, name)(5, 2)
        vars(made).update(zip(names, weights))
        return made(x)[0]

    def counterpart(torch, x, *weights):
        return torch.func.functional_call(getattr(torch.nn, name)(5, 2).to(x.dtype), dict(zip(names, weights)), x)[0]

    weights = floats(2 * gates, 5), floats(2 * gates, 2), floats(2 * gates), floats(2 * gates)
    LAYERS.append(Case(name, ours, None, (signal, *weights), counterpart))


recurrent("LSTM", 4)
recurrent("GRU", 3)


def turned(torch, x):
    angles, (first, second) = torch.arange(5, dtype=x.dtype)[:, None] * x.new_tensor([1, 0.01]), x.chunk(2, -1)
    return torch.cat([first * angles.cos() - second * angles.sin(), second * angles.cos() + first * angles.sin()], -1)


LAYERS.append(Case("rotary", lambda x: nn.rotary(x, Tensor.arange(5)), None, (table,), turned))


def optimiser(name, options, counterpart):
    """One step, with the state that an earlier one at the rate 0 has left. So a half weight is rounded once."""

    @Context(TRAINING=1)
    def ours(start, *gradients):
        weight = start.detach().clone()
        stepper = getattr(nn.optim, name.split()[0])([weight], 0.0, **options)
        for rate, gradient in zip((0.0, 0.125), gradients):
            stepper.lr.assign(rate)
            weight.grad = gradient
            stepper.step()
        return weight

    OPTIMISERS.append(Case(name, ours, None, (table,) * 3, lambda t, *xs: counterpart(t, *(x.detach() for x in xs))))


def stepped(name, **options):
    def counterpart(torch, start, *gradients):
        weight = start.clone()
        stepper = getattr(torch.optim, name)([weight], **options)
        for rate, gradient in zip((0.0, 0.125), gradients):
            stepper.param_groups[0]["lr"], weight.grad = rate, gradient
            stepper.step()
        return weight

    return counterpart


def trust(torch, top, bottom):
    return torch.where((top > 0) & (bottom > 0), top / bottom, 1)


def lars(torch, weight, first, gradient):
    return weight - 0 * first - 0.125 * trust(torch, 0.5 * weight.norm(), gradient.norm()) * gradient


def lamb(torch, weight, first, second):
    update = (first + 2 * second) / 3 / (((first * first + 2 * second * second) / 3).sqrt() + 1e-6)
    return weight - 0.125 * trust(torch, weight.norm(), update.norm()) * update


def muon(_, weight, first, second):
    x = second + 0.5 * (0.5 * first + second)
    x = x / (x.norm() + 1e-7)
    return weight - 0.125 * (1.5 * x - 0.5 * x @ x.T @ x)


optimiser("SGD", {}, stepped("SGD"))
options = {"momentum": 0.9, "weight_decay": 0.1, "nesterov": True}
optimiser("SGD with momentum", options, stepped("SGD", **options))
# These rates are exact in float32.
optimiser("Adam", {"b1": 0.875, "b2": 0.96875}, stepped("Adam", betas=(0.875, 0.96875)))
optimiser("AdamW", {"b1": 0.875, "b2": 0.96875}, stepped("AdamW", betas=(0.875, 0.96875)))
optimiser("LARS", {"weight_decay": 0, "tcoef": 0.5}, lars)
optimiser("LAMB", {"b1": 0.5, "b2": 0.5}, lamb)
optimiser("Muon", {"momentum": 0.5, "weight_decay": 0, "ns_steps": 1, "ns_coefficients": (1.5, -0.5)}, muon)
