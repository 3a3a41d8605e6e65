"""Small models of many architectures, from transformers' and timm's configurations, with random weights."""

import torch

TEXT = {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = TEXT | TOKENS | {"num_key_value_heads": 2, "use_cache": False}
PICTURES = {key: value for key, value in TEXT.items() if key != "vocab_size"} | {"image_size": 32, "patch_size": 8}
PAIRS = {"vocab_size": 99, "d_model": 32, "use_cache": False, "decoder_start_token_id": 0} | TOKENS
PAIRS |= {
    f"{side}_{key}": size
    for side in ("encoder", "decoder")
    for key, size in [("layers", 1), ("attention_heads", 4), ("ffn_dim", 48)]
}
SOUND = {"conv_dim": [16, 16], "conv_kernel": [5, 3], "conv_stride": [3, 2], "num_conv_pos_embeddings": 8}

# The kind of input, the class and its settings.
TRANSFORMERS = {
    "bert": ("text", "BertForMaskedLM", TEXT),
    "roberta": ("text", "RobertaForCausalLM", TEXT | {"is_decoder": True, "use_cache": False}),
    "albert": ("text", "AlbertForMaskedLM", TEXT | {"embedding_size": 16}),
    "deberta": ("text", "DebertaV2ForMaskedLM", TEXT | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}),
    "modernbert": ("text", "ModernBertForMaskedLM", TEXT | TOKENS | {"cls_token_id": 3, "sep_token_id": 4}),
    "gpt2": ("text", "GPT2LMHeadModel", TEXT | TOKENS | {"use_cache": False}),
    "gpt_neox": ("text", "GPTNeoXForCausalLM", DECODER),
    "bloom": ("text", "BloomForCausalLM", DECODER),
    "llama": ("text", "LlamaForCausalLM", DECODER),
    "qwen3": ("text", "Qwen3ForCausalLM", DECODER | {"head_dim": 8}),
    "gemma2": ("text", "Gemma2ForCausalLM", DECODER | {"head_dim": 8, "sliding_window": 4}),
    "mixtral": ("text", "MixtralForCausalLM", DECODER | {"num_local_experts": 4}),
    "mamba": ("text", "MambaForCausalLM", DECODER | {"state_size": 4}),
    "t5": ("text", "T5ForConditionalGeneration", PAIRS | {"num_layers": 1, "num_heads": 4, "d_kv": 8, "d_ff": 48}),
    "bart": ("text", "BartForConditionalGeneration", PAIRS),
    "whisper": ("spectra", "WhisperForConditionalGeneration", PAIRS | {"num_mel_bins": 8, "max_source_positions": 10}),
    "wav2vec2": ("sound", "Wav2Vec2ForSequenceClassification", TEXT | SOUND | {"num_conv_pos_embedding_groups": 2}),
    "vit": ("pictures", "ViTForImageClassification", PICTURES),
    "dinov2": ("pictures", "Dinov2ForImageClassification", PICTURES | {"image_size": 48}),
    "swin": (
        "pictures",
        "SwinForImageClassification",
        {"image_size": 32, "embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2], "window_size": 4},
    ),
    "segformer": (
        "pictures",
        "SegformerForSemanticSegmentation",
        {"hidden_sizes": [8, 16, 20, 32], "depths": [1] * 4, "decoder_hidden_size": 16},
    ),
}
TIMM = [
    "resnet10t",
    "test_efficientnet",
    "mobilenetv3_small_050",
    "test_convnext",
    "test_nfnet",
    "test_byobnet",
    "test_mambaout",
    "regnety_002",
]
NAMES = [*TRANSFORMERS, *TIMM]


def built(name):
    """The model without dropout, and its inputs by name."""
    torch.manual_seed(0)
    if name not in TRANSFORMERS:
        import timm

        return timm.create_model(name, num_classes=5).eval(), {"x": torch.randn(2, 3, 64, 64)}
    import transformers

    kind, class_name, settings = TRANSFORMERS[name]
    model_class, tokens = getattr(transformers, class_name), torch.randint(3, 99, (2, 10))
    inputs = {
        "text": {
            "input_ids": tokens,
            "attention_mask": (torch.arange(10) < torch.tensor([[10], [7]])).long(),
            "labels": tokens,
        },
        "spectra": {"input_features": torch.randn(2, 8, 20), "labels": tokens},
        "sound": {"input_values": torch.randn(2, 100)},
        "pictures": {"pixel_values": torch.randn(2, 3, 32, 32)},
    }
    return model_class(model_class.config_class(**settings)).eval(), inputs[kind]


def outputs_and_gradients(call, model, inputs):
    model.zero_grad()
    result = call(**inputs)
    logits = result if isinstance(result, torch.Tensor) else result.logits
    weights = torch.randn(logits.shape, generator=torch.Generator().manual_seed(0))
    ((logits * weights).mean() + (result.loss if "labels" in inputs else 0)).backward()
    return logits.detach(), {name: each.grad for name, each in model.named_parameters() if each.grad is not None}


def check(model, inputs, **options):
    """Each gradient is compared on the scale of its own greatest element, or of a thousandth of the greatest of all."""
    expected, gradients = outputs_and_gradients(model, model, inputs)
    found, ours = outputs_and_gradients(torch.compile(model, backend="rgtensor", **options), model, inputs)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4 * expected.abs().max().item())
    assert ours.keys() == gradients.keys()
    floor = 1e-3 * max(each.abs().max().item() for each in gradients.values())
    for name, each in gradients.items():
        torch.testing.assert_close(ours[name], each, rtol=0, atol=1e-3 * max(each.abs().max().item(), floor), msg=name)
