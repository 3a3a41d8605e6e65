"""The example that speaks with a Piper voice."""

import json
import os
import shutil
import wave

import numpy as np
import pytest

from tests import EXAMPLES
from tests.onnx.graphs import onnx, parsed
from tests.processes import run_python


@pytest.fixture
def voice(tmp_path):
    """Its samples are its tokens."""
    text = """g (int64[1, N] input, int64[1] input_lengths, float[3] scales) => (float[1, N] output) {
        output = Cast<to = 1>(input) }"""
    onnx.save(parsed(text), tmp_path / "voice.onnx")
    settings = {
        "audio": {"sample_rate": 10},
        "espeak": {"voice": "en-us"},
        "inference": {"noise_scale": 0.6, "length_scale": 1, "noise_w": 0.8},
        "phoneme_id_map": {symbol: [number] for number, symbol in enumerate("_^$ ,.!nos")},
    }
    (tmp_path / "voice.onnx.json").write_text(json.dumps(settings))
    return str(tmp_path / "voice.onnx")


def test_speak_writes_a_wav_file(voice, tmp_path):
    script, path = EXAMPLES / "speak.py", tmp_path / "out.wav"
    run_python(script, "--voice", voice, "--phonemes", "-o", path, "no\ns")
    with wave.open(str(path)) as file:
        assert (file.getframerate(), file.getnchannels()) == (10, 1)
        samples = np.frombuffer(file.readframes(100), np.int16)
    assert (samples * (9 / 32767)).round().tolist() == [1, 0, 7, 0, 8, 0, 2, 0, 0, 1, 0, 9, 0, 2]


def test_speak_keeps_punctuation_and_splits_sentences(voice):
    import speak

    if not (shutil.which("espeak-ng") or os.environ.get("REQUIRE_ESPEAK")):
        pytest.skip("espeak-ng is not installed")
    found = [each.replace("\u02c8", "") for each in speak.Voice(voice).sentences('"No, no!" 0.0 --help\n')]
    assert found[0] == "noʊ, noʊ!" and found[1].endswith("hɛlp") and len(found) == 2
