"""The chat example against transformers, from a model's folder and from GGUF files that are made of it here."""

import io
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from rgtensor import GlobalCounters

from tests import ROOT

torch, transformers, gguf, sentencepiece = map(pytest.importorskip, ["torch", "transformers", "gguf", "sentencepiece"])

import chat  # noqa: E402
import gguf_model  # noqa: E402

from benches.models.perplexity import perplexity  # noqa: E402

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = (ROOT / "LICENSE").read_text() + "  It's 12345 naïve   世界 🙂\n\n\tdone "


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(SMOLLM)


def write_gguf(path, model, tokenizer, kind):
    """Gives the model the values that the file's weights have once they are decoded."""
    config, architecture = model.config, model.config.model_type.replace("mistral", "llama")
    writer, layers = gguf.GGUFWriter(path, architecture), config.num_hidden_layers
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    tokens = tokenizer.convert_ids_to_tokens(range(config.vocab_size))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([3 if at in tokenizer.added_tokens_decoder else 1 for at in range(len(tokens))])
    writer.add_token_merges(list(map(" ".join, json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"])))
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_chat_template(tokenizer.chat_template)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], layers)
    for name, weight in model.named_parameters():
        own_kind = kind if weight.ndim == 2 else gguf.GGMLQuantizationType.F32
        stored = gguf.quantize(weight.detach().numpy(), own_kind)
        weight.data = torch.tensor(gguf.dequantize(stored, own_kind))
        if architecture == "llama" and re.search("[qk]_proj", name):
            stored = stored.reshape(-1, 2, config.head_dim // 2, stored.shape[-1]).swapaxes(1, 2).reshape(stored.shape)
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), stored, raw_dtype=own_kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize(
    ("family", "kind", "is_tied"),
    [("llama", "Q4_0", True), ("mistral", "Q8_0", False), ("qwen2", "Q5_1", True), ("qwen3", "F16", False)],
)
def test_scores_of_each_family_from_both_forms(tmp_path, tokenizer, family, kind, is_tied):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "head_dim": 16, "vocab_size": 49152}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(family, tie_word_embeddings=is_tied, **sizes, **heads)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for weight in model.parameters():
        weight.data += torch.randn_like(weight) / 5
    write_gguf(tmp_path / "model.gguf", model, tokenizer, gguf.GGMLQuantizationType[kind])
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    messages = [{"role": "user", "content": TEXT}]
    tokens = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    expected = model(torch.tensor([tokens])).logits[0].detach().numpy()
    assert len(tokens) > chat.CHUNK + 1
    for name in (tmp_path, tmp_path / "model.gguf"):
        ours = chat.Conversation(chat.open_model(str(name)), 512)
        ours.messages = messages
        assert ours.prompt() == tokens
        found = [ours.read(tokens[:-1], "prefill"), ours.read(tokens[-1:], "decode")]
        np.testing.assert_allclose(found, expected[-2:], atol=1e-4 * np.abs(expected).max())


def test_a_chat_of_two_turns(tokenizer):
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    questions, messages = ["What is the capital of France?", "And of Japan? Answer in Japanese."], []
    for question in questions:
        messages.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        answer = model.generate(**prompt, max_new_tokens=16, do_sample=False)[0, prompt["input_ids"].shape[1] :]
        messages.append({"role": "assistant", "content": tokenizer.decode(answer, skip_special_tokens=True)})
    command = [sys.executable, ROOT / "examples/chat.py", "--tokens=16"]
    printed = subprocess.check_output(command, input="\n".join(questions), encoding="utf-8")
    answers = "".join(f"> {message['content']}\n" for message in messages[1::2])
    assert re.fullmatch(re.escape(answers) + r"> \nprefill: [\d.]+ tokens/s\ndecode: [\d.]+ tokens/s\n", printed)

    ours = chat.Conversation(chat.open_model(SMOLLM), 200)
    list(ours.reply(questions[0], 16, np.argmax))
    plans = GlobalCounters.plan_count
    list(ours.reply(questions[1], 16, np.argmax))
    (first, _), (second, _) = ours.readings["prefill"]
    assert second < first
    # The new length's embedding and its block.
    assert GlobalCounters.plan_count - plans <= 2
    with pytest.raises(ValueError, match="fill the context of 200"):
        list(ours.reply(TEXT, 16, np.argmax))


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0"])
def test_perplexity_with_rounded_activations(tmp_path, tokenizer, kind):
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    write_gguf(tmp_path / "model.gguf", model, tokenizer, gguf.GGMLQuantizationType[kind])
    tokens = tokenizer.encode((ROOT / "docs/architecture.md").read_text())[:1024]
    with torch.no_grad():
        expected = model(torch.tensor([tokens]), labels=torch.tensor([tokens])).loss.exp().item()
    for activations, margin in (("float32", 1e-4), ("int8", 1e-2)):
        ours = chat.Llama.load(chat.open_model(str(tmp_path / "model.gguf"), activations))
        assert perplexity(ours, tokens) == pytest.approx(expected, margin)


@pytest.mark.parametrize("options", [["--quantize=int8"], ["--quantize=int4", "--exact"]])
def test_a_model_that_is_quantised_as_it_loads(options):
    command = [sys.executable, ROOT / "examples/chat.py", "--prompt=What is the capital of France?", "--tokens=12"]
    assert "Paris" in subprocess.check_output([*command, *options], encoding="utf-8")


def test_sentence_pieces():
    stored = io.BytesIO()
    options = {"model_type": "bpe", "byte_fallback": True, "remove_extra_whitespaces": False, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        input=ROOT / "README.md", model_writer=stored, vocab_size=700, normalization_rule_name="identity", **options
    )
    theirs, numbers = sentencepiece.SentencePieceProcessor(model_proto=stored.getvalue()), range(700)
    vocabulary = {theirs.id_to_piece(number): number for number in numbers}
    ours = gguf_model.sentence_pieces(vocabulary, list(map(theirs.get_score, numbers)), adds_space=True)
    assert ours.encode(TEXT).ids == theirs.encode(TEXT)
    assert ours.decode(theirs.encode(TEXT)) == TEXT


def test_qwens_words(tokenizer):
    stored = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    theirs = transformers.Qwen2Tokenizer(stored["vocab"], list(map(tuple, stored["merges"])))
    ours = gguf_model.byte_pairs(stored["vocab"], list(map(" ".join, stored["merges"])), "qwen2")
    assert ours.encode(TEXT).ids == theirs.encode(TEXT)
