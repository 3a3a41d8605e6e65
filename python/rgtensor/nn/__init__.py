"""Layers, optimisers and model state. A layer is a plain callable object whose tensors are its attributes."""

from . import datasets, lr_scheduler, onnx, optim, state, utils
from .attention import MultiheadAttention, rotary
from .layers import Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d, Embedding, Linear, LSTMCell
from .lora import LoRA, add_lora, merge_lora
from .norms import BatchNorm, GroupNorm, InstanceNorm, LayerNorm, LayerNorm2d, RMSNorm
from .quantizing import quantize
from .recurrent import GRU, LSTM
from .scaling import GradScaler

BatchNorm2d = BatchNorm3d = BatchNorm

__all__ = [
    "GRU",
    "LSTM",
    "BatchNorm",
    "BatchNorm2d",
    "BatchNorm3d",
    "Conv1d",
    "Conv2d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "Embedding",
    "GradScaler",
    "GroupNorm",
    "InstanceNorm",
    "LSTMCell",
    "LayerNorm",
    "LayerNorm2d",
    "Linear",
    "LoRA",
    "MultiheadAttention",
    "RMSNorm",
    "add_lora",
    "datasets",
    "lr_scheduler",
    "merge_lora",
    "onnx",
    "optim",
    "quantize",
    "rotary",
    "state",
    "utils",
]
