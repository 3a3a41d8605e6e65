"""The examples' pretrained models, against transformers on PyTorch. The models are downloaded from the hub."""

import gc
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from rgtensor import GlobalCounters, Tensor, nn

from tests import ROOT

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

import embed  # noqa: E402
import finetune  # noqa: E402
import gpt2  # noqa: E402
import llama  # noqa: E402
import resnet  # noqa: E402
from PIL import Image  # noqa: E402
from pretrained import Pretrained  # noqa: E402

DISTILGPT2 = "distilbert/distilgpt2"
TEXT = (ROOT / "LICENSE").read_text()


def assert_near(ours, theirs):
    ours, theirs = np.asarray(ours), theirs.detach().numpy()
    assert ours.shape == theirs.shape
    assert np.abs(ours - theirs).max() < 1e-4 * np.abs(theirs).max()


def run_example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    return subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout


@pytest.mark.parametrize("name", [DISTILGPT2, "openai-community/gpt2"])
def test_gpt2_scores_and_greedy_text(name):
    source, theirs, prompt = Pretrained(name), transformers.GPT2LMHeadModel.from_pretrained(name), "Café culture in"
    model, tokens = gpt2.GPT2.load(source), [source.tokenizer().encode(TEXT).ids[:70]]
    assert_near(model.scores(model.features(Tensor(tokens))), theirs(torch.tensor(tokens)).logits)
    expected = theirs.generate(
        torch.tensor([source.tokenizer().encode(prompt).ids]), max_new_tokens=40, do_sample=False
    )
    text, rate = run_example("gpt2.py", "--model", name, "--prompt", prompt, "--tokens=40").rstrip().rsplit("\n", 1)
    assert text == source.tokenizer().decode(expected[0].tolist())
    assert re.fullmatch(r"\d+\.\d tokens/s", rate)


def test_resnet(tmp_path, rng):
    name, path = "microsoft/resnet-50", tmp_path / "picture.png"
    Image.fromarray(rng.integers(256, size=(9, 13, 3), dtype=np.uint8)).resize((401, 300)).save(path)
    source, theirs = Pretrained(name), transformers.ResNetForImageClassification.from_pretrained(name)
    pixels = transformers.ConvNextImageProcessorPil.from_pretrained(name)(Image.open(path), return_tensors="pt")
    ours = resnet.load_image(path, source.settings("preprocessor_config.json"))[None]
    scores = theirs(**pixels).logits
    assert_near(resnet.ResNet.load(source)(Tensor(ours)), scores)
    assert run_example("resnet.py", path).splitlines()[0].endswith(theirs.config.id2label[scores.argmax().item()])


def test_minilm(device):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    rows = transformers.AutoTokenizer.from_pretrained(name)(embed.SENTENCES, padding=True, return_tensors="pt")
    features = transformers.BertModel.from_pretrained(name)(**rows).last_hidden_state
    expected = torch.nn.functional.normalize((features * rows.attention_mask[..., None]).sum(1))
    assert_near(embed.Bert.load(Pretrained(name))(*embed.tokenize(Pretrained(name), embed.SENTENCES)), expected)


def test_ten_fine_tuning_losses_and_flat_memory_afterwards(rng):
    source, theirs = Pretrained(DISTILGPT2), transformers.GPT2LMHeadModel.from_pretrained(DISTILGPT2)
    # In float32, PyTorch's own losses stray from these by more than half of the tolerance.
    theirs.double()
    trainer = finetune.Trainer(gpt2.GPT2.load(source), frozen=2)
    for frozen in (theirs.transformer.wpe, theirs.transformer.h[:2]):
        frozen.requires_grad_(False)
    optimizer = torch.optim.AdamW([param for param in theirs.parameters() if param.requires_grad])
    windows = np.lib.stride_tricks.sliding_window_view(np.array(source.tokenizer().encode(TEXT).ids), 33)
    for step in range(10):
        batches = windows[rng.integers(len(windows), size=(2, 2))]
        rate = optimizer.param_groups[0]["lr"] = finetune.learning_rate(step, 20, 3e-4)
        trainer.optimizer.lr.assign(rate)
        optimizer.zero_grad()
        expected = 0
        for rows in torch.tensor(batches):
            loss = torch.nn.functional.cross_entropy(theirs(rows[:, :-1]).logits.flatten(0, 1), rows[:, 1:].flatten())
            (loss / 2).backward()
            expected += loss.item() / 2
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        optimizer.step()
        assert trainer.step(Tensor(batches)).item() == pytest.approx(expected, rel=1e-4)

    readings = []
    for number, _ in enumerate(trainer.model.generate([464], 60)):
        if number in (10, 59):
            gc.collect()
            readings.append((GlobalCounters.mem_used, GlobalCounters.node_count))
    assert readings[0] == readings[1]


SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_smollm_scores_and_greedy_tokens():
    source, theirs = Pretrained(SMOLLM), transformers.LlamaForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    model, tokens = llama.Llama.load(source), [source.tokenizer().encode(TEXT).ids[:70]]
    assert_near(model.scores(model.features(Tensor(tokens))), theirs(torch.tensor(tokens)).logits)
    expected = theirs.generate(torch.tensor(tokens), max_new_tokens=12, do_sample=False)
    assert list(model.generate(tokens[0], 12)) == expected[0, 70:].tolist()


def small_llama(folder, **options):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=49152, initializer_range=0.2, **sizes, **options)
    model = transformers.LlamaForCausalLM(config).eval()
    model.save_pretrained(folder)
    shutil.copyfile(Pretrained(SMOLLM).file("tokenizer.json"), folder / "tokenizer.json")
    return model


LLAMA_3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}


@pytest.mark.parametrize(
    "options",
    [
        {"num_key_value_heads": 1, "head_dim": 16, "attention_bias": True, "mlp_bias": True},
        {"tie_word_embeddings": True, "rope_parameters": {"rope_type": "llama3", "rope_theta": 100.0, **LLAMA_3}},
        {"rope_parameters": {"rope_type": "linear", "rope_theta": 500.0, "factor": 2.0}},
    ],
)
def test_other_models_of_llamas_architecture(tmp_path, rng, options):
    theirs, tokens = small_llama(tmp_path, **options), rng.integers(1000, size=(2, 40))
    model = llama.Llama.load(Pretrained(str(tmp_path)))
    assert_near(model.scores(model.features(Tensor(tokens))), theirs(torch.tensor(tokens)).logits)


@pytest.mark.parametrize("flags", [[], ["--lora", "--recompute"], ["--lora=2", "--precision=float16"]])
def test_a_killed_fine_tuning_resumes_with_the_same_losses(tmp_path, flags):
    before = small_llama(tmp_path / "model", tie_word_embeddings=True)
    arguments = [ROOT / "LICENSE", f"--model={tmp_path}/model", "--steps=30", "--frozen=1", "--rate=1e-2", *flags]
    whole = run_example("finetune.py", *arguments, f"--save={tmp_path}/trained").splitlines()
    arguments += [f"--checkpoint={tmp_path}/run/state.safetensors", "--save-every=3"]
    with subprocess.Popen([sys.executable, ROOT / "examples/finetune.py", *arguments], stdout=subprocess.PIPE) as run:
        assert any(line.startswith(b"step 4:") for line in run.stdout)
        run.kill()
    resumed = run_example("finetune.py", *arguments).splitlines()
    assert resumed[0].startswith("step ")
    assert resumed == whole[-len(resumed) :] != whole
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        run_example("finetune.py", *arguments, "--batch=3")
    assert "another batch" in refusal.value.stderr
    rows = torch.tensor([Pretrained(SMOLLM).tokenizer().encode(TEXT).ids[:65]])
    trained = transformers.LlamaForCausalLM.from_pretrained(tmp_path / "trained")
    assert trained(rows, labels=rows).loss < before(rows, labels=rows).loss


def test_a_fine_tuned_model_is_stopped_saved_whole_and_chatted_with(tmp_path):
    small_llama(tmp_path / "model").bfloat16().save_pretrained(tmp_path / "model")
    shutil.copy(Pretrained(SMOLLM).file("tokenizer_config.json"), tmp_path / "model")
    (text := tmp_path / "text").write_text("one two three four five")
    arguments = [text, f"--model={tmp_path}/model", "--length=4", "--frozen=0", "--lora", "--steps=300", "--rate=1e-5"]
    arguments += [f"--checkpoint={tmp_path}/run", "--save-every=1000", f"--save={tmp_path}/tuned"]
    with subprocess.Popen([sys.executable, ROOT / "examples/finetune.py", *arguments], stdout=subprocess.PIPE) as run:
        lines = [next(run.stdout)]
        run.send_signal(signal.SIGINT)
        lines += run.stdout
    resumed = run_example("finetune.py", *arguments).splitlines()
    assert resumed[0].startswith(f"step {len(lines) + 1}:")
    # There is one row to train on, and the last step's rate is nearly 0.
    first, last = (float(line.split()[-1]) for line in (lines[0], resumed[299 - len(lines)]))
    rows = torch.tensor([Pretrained(SMOLLM).tokenizer().encode(text.read_text()).ids])
    saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "tuned")(rows, labels=rows).loss.item()
    assert abs(saved - last) < 0.02 * (first - last)
    assert "decode" in run_example("chat.py", f"--model={tmp_path}/tuned", "--prompt=one", "--tokens=2")


@pytest.mark.parametrize("shard_size", ["1GB", "40KB"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_save_pretrained_with_tied_weights(tmp_path, shard_size, dtype):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=2000, tie_word_embeddings=True, **sizes)
    theirs = transformers.LlamaForCausalLM(config).to(dtype)
    theirs.save_pretrained(tmp_path, max_shard_size=shard_size)
    assert (tmp_path / "model.safetensors.index.json").exists() == (shard_size == "40KB")
    model = {name: Tensor.empty(*value.shape) for name, value in theirs.state_dict().items()}
    model["lm_head.weight"] = model["model.embed_tokens.weight"]
    nn.state.load_state_dict(model, nn.state.safe_load(tmp_path))
    for name, value in theirs.state_dict().items():
        assert (f"torch.{model[name].dtype.name}", model[name].tolist()) == (str(dtype), value.tolist())
